"""The one exception that reaches a user as a message, without a traceback."""


class UserError(Exception):
    """Something the user can fix. The message names the place, the cause and the way out."""
