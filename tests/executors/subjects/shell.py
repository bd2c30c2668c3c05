"""A shell script, in the sandbox."""

from tests.executors.subjects import FAILURE_MESSAGE, FLOOD_BYTES, SLEEP_SECONDS, Subject

SCRIPT = f"""
case $1 in
fail) echo '{FAILURE_MESSAGE}' >&2; exit 3 ;;
crash) kill -SEGV $$ ;;
flood) head -c {FLOOD_BYTES} /dev/zero ;;
hang) sleep 600 & sleep 600 ;;
sleep) sleep {SLEEP_SECONDS} ;;
esac
printf %s "$2"
"""


class ShellSubject(Subject):
    name = "shell"

    def set_up(self):
        self.request.getfixturevalue("program")("bwrap")

    def build_definition(self):
        return {"executor": {"kind": "shell", "command": ["sh", "-c", SCRIPT, "sh", "{action}", "{text}"]}}
