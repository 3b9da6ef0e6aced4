"""A group of commands that takes their options on either side of the command's name, as kubectl does."""

import re

import click


class OptionsAnywhere(click.Group):
    """`lbsync --context prod status` is read as `lbsync status --context prod`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, self._command_first(ctx, args))

    def _command_first(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = {name for param in self.get_params(ctx) for name in param.opts}
        if not args or not args[0].startswith("-") or args[0] in own:
            return args
        names = self.list_commands(ctx)
        for at, word in enumerate(args[1:], 1):
            # A context may well be called "status".
            if word in names and not _takes_a_value(args[at - 1], self.get_command(ctx, word)):
                return [word, *args[:at], *args[at + 1 :]]
        # No command matches. Put the likely one first, so that the error names it and not an option.
        for at, word in enumerate(args[1:], 1):
            if not word.startswith("-") and not _takes_a_value(args[at - 1], None):
                return [word, *args[:at], *args[at + 1 :]]
        return args


def _takes_a_value(word: str, command: click.Command | None) -> bool:
    return bool(re.fullmatch(r"--[^=]+|-[a-z]", word)) and word not in _flags(command)


def _flags(command: click.Command | None) -> set[str]:
    if isinstance(command, click.Group):
        return set[str]().union(*map(_flags, command.commands.values()))
    options = (param for param in (command.params if command else ()) if isinstance(param, click.Option))
    return {name for option in options if option.is_flag for name in option.opts}
