"""Range checks for numeric options."""

from datamodules.utils.errors import OptionError


def check_minimum(section: str, minimum: float, /, **options: float | None) -> None:
    """Raise OptionError if an option is below `minimum`.

    Args:
        section: The options' prefix on the command line, such as "model".
        minimum: The smallest valid value.
        options: The values by option name. None is valid.
    """
    for name, value in options.items():
        if value is not None and value < minimum:
            raise OptionError(f"{section}.{name} must be at least {minimum}, not {value}.")
