"""HDF5 as ALOHA, RDT, robomimic and LIBERO write it, and any other layout once its columns are named."""
