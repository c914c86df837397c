"""The Lightning callbacks that `fit` installs."""
