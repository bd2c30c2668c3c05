"""The workspace of an editor's MCP configuration file, and the variables that editors predefine."""

import os
import re
from pathlib import Path

_EDITOR_DIRECTORIES = (".vscode", ".cursor", ".gemini", ".roo", ".zed")
_VARIABLE_PATTERN = re.compile(r"\$\{(\w+|/)\}")


def get_working_directory(directory: Path) -> Path:
    """Return the default working directory of the servers in a file in `directory`.

    >>> get_working_directory(Path("/srv/shop/.vscode")).as_posix()
    '/srv/shop'
    """
    is_project_file = directory.name in _EDITOR_DIRECTORIES and not _is_user_directory(directory)
    return directory.parent if is_project_file else directory


def expand_editor_variables(text: str, directory: Path) -> str:
    """Expand `${workspaceFolder}` and the other predefined variables in `text`, of a file in `directory`."""
    if "${" not in text:
        return text
    # A user-level file applies to whichever project is open.
    workspace = Path.cwd() if _is_user_directory(directory) else get_working_directory(directory)
    values = {
        "workspaceFolder": workspace,
        "workspaceRoot": workspace,
        "workspaceFolderBasename": workspace.name,
        "userHome": Path.home(),
        "pathSeparator": os.sep,
        "/": os.sep,
    }
    return _VARIABLE_PATTERN.sub(lambda match: str(values.get(match[1], match[0])), text)


def _is_user_directory(directory: Path) -> bool:
    """Return whether `directory` has an editor's user-level settings, as `~/.cursor` and `Code/User` do."""
    is_in_home = directory.name in _EDITOR_DIRECTORIES and directory.parent == Path.home()
    return is_in_home or (directory.name == "User" and directory.parent.name.startswith("Code"))
