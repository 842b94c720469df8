"""RH20T's scenes. The `rh20t` kind reads them through these modules too."""
