"""Errors that a user can fix. The command line prints them without a traceback."""


class RunError(RuntimeError):
    """A run cannot start or continue. Every rank raises it, and the message gives the next step."""


class UsageError(ValueError):
    """A command-line argument or config option is invalid."""


def check_downsampling_count(image_size: int, downsampling_count: int) -> None:
    """Raise RunError unless `image_size` can be halved `downsampling_count` times."""
    divisor = 2**downsampling_count
    if image_size % divisor:
        raise RunError(f"data.image_size must be a multiple of {divisor} for these networks, not {image_size}.")
