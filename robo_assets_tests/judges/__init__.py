"""The trainers' own readers, each in an environment of its own. `make test-readers` installs them."""
