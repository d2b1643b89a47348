"""The one exception that bad input raises."""

from armwise.text import printable, without_passwords


class ArmwiseError(Exception):
    """Bad input. Each problem gives its cause, the offending value and the remedy."""

    def __init__(self, *problems: object) -> None:
        super().__init__(*(without_passwords(str(problem)) for problem in problems))

    def __str__(self) -> str:
        return "\n".join(map(printable, self.args))
