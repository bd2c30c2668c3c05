"""The command-line syntax of programs that run code or other programs."""

import re
from dataclasses import dataclass, field, replace

CODE_VARIABLES = re.compile(
    r"(LD|DYLD|BASH_FUNC|GIT_CONFIG|LUA|npm_config|NPM_CONFIG)_.*|BASH_ENV|ENV|PS[0-4]|SHELL(OPTS)?|ZDOTDIR"
    r"|HOME|XDG_CONFIG_HOME|PATH|(PYTHON|NODE_|CLASS|GCONV_|GEM_|GIT_EXEC_|AWK|AWKLIB)PATH"
    r"|PYTHON(HOME|STARTUP|WARNINGS|BREAKPOINT|INSPECT|USERBASE)|PERL5?(OPT|LIB|DB)|RUBY(OPT|LIB)|PHPRC"
    r"|(NODE|JAVA_TOOL|_JAVA|JDK_JAVA|TAR)_OPTIONS|MAKE(FLAGS|FILES)|R_PROFILE(_USER)?|PSQLRC"
    r"|\w*(PAGER|EDITOR|ASKPASS|_RSH)|VISUAL|BROWSER|LESS(OPEN|CLOSE)|PROMPT_COMMAND"
    r"|GIT_(SSH|SSH_COMMAND|PROXY_COMMAND|EXTERNAL_DIFF)"
    r"|(?i:alias|core|credential|diff|filter|gpg|include\w*|merge|pager|remote|sequence)\..*"
)
"""Environment variables, and keys of `git -c`, whose value is code or selects the code to load."""


@dataclass(frozen=True, eq=False)
class ProgramSyntax:
    """Each text field is a space-separated list. An option that no field lists takes no value."""

    operands: str
    """The role of each operand; the last role repeats. A role is `data`, `code`, `script` (code, or its
    file), `inline` (code), `shell` (shell code), `command` (a program and its arguments) or `subcommand`."""
    advice: str = "Write that part of the command in the template, and pass the value as a data argument."
    inline: str = ""
    """Options whose value is the code to run, which replaces the `script` operand."""
    script: str = ""
    """Options whose value is the file to run, which replaces the `script` operand."""
    shell: str = ""
    """Options whose value is the shell code to run."""
    code: str = ""
    """Options whose value is, or selects, additional code."""
    command: str = ""
    """Options whose value starts a command, which the remaining words continue."""
    entrypoint: str = ""
    """Options whose value is the program that receives the `command` operands."""
    variable: str = ""
    """Options whose value is `NAME=VALUE`."""
    data: str = ""
    pair: str = ""
    """Options that take a name and then a data value."""
    attached: str = ""
    """Short options whose optional value is the remainder of their word."""
    interactive: str = ""
    """Options that make the program run its standard input."""
    flags: str = ""
    """Patterns for long options that take no value."""
    modes: dict[str, str] = field(default_factory=dict)
    """Options that change `operands`. A leading `...` changes only the repeating role."""
    has_unlisted_options: bool = False
    """Whether an unlisted long option may take a value. It is then checked both with and without one."""
    has_short_options: bool = True
    permutes: bool = False
    """Whether options are still read after the script or the last leading operand."""
    runs_stdin: bool = False
    """Whether the standard input is the script when the arguments give none."""


_SCRIPT_ADVICE = "Pass the value as an argument after a fixed script, or on the stdin of a fixed script."
_SQL_ADVICE = "Use a tool of kind `sql`, which binds values as parameters."
_REMOTE_ADVICE = 'Write a fixed command, and send the value on its stdin, as in stdin: "{text}".'
_INTERPRETER = ProgramSyntax("script data", _SCRIPT_ADVICE, runs_stdin=True)
_WRAPPER = ProgramSyntax("command", "Name the program in the template, and pass the value as its argument.")
_SHELL_WRAPPER = replace(_WRAPPER, runs_stdin=True)
_LAUNCHER = replace(_WRAPPER, has_unlisted_options=True)
_DISPATCHER = replace(_LAUNCHER, operands="subcommand", advice="Define one tool for each subcommand.")
_SHELL = replace(
    _INTERPRETER,
    advice="""Pass the value after a fixed script, as in [sh, -c, 'wc -l "$1"', sh, "{file}"].""",
    code="--rcfile --init-file -o +o -O +O",
    interactive="-s",
    modes={"-c": "shell data", "-s": "data"},
)
_CONTAINER = replace(
    _LAUNCHER,
    operands="code command",
    entrypoint="--entrypoint",
    variable="-e --env",
    code="--env-file",
    data="-u --user -w --workdir -v --volume -p -m -h -l -a -c --name --label --mount --network",
    flags="--rm --interactive --tty --no-TTY --detach --init --privileged --read-only --quiet --no-deps",
)
_NODE_FLAGS = "--no-* --experimental-* --enable-* --trace-* --allow-* --permission --expose-gc --test --watch"
_UV_FLAGS = "--no-* --frozen --locked --isolated --offline --quiet --active --all-* --script --module"

# fmt: off
_PROGRAMS = {
    # Interpreters
    "sh, bash, rbash, dash, ash, hush, ksh, mksh, zsh, yash, csh, tcsh": _SHELL,
    "fish, nu, elvish, xonsh": replace(
        _INTERPRETER, inline="-c --command --commands", code="-C --init-command"),
    "pwsh, powershell": replace(
        _INTERPRETER, operands="code", data="-ExecutionPolicy -WorkingDirectory", has_short_options=False,
        modes={"-File": "script data", "-file": "script data", "-f": "script data"}),
    "python, pythonw, pypy, ipython, py": replace(
        _INTERPRETER, command="-m", code="-W -X", data="--check-hash-based-pycs", interactive="-i",
        modes={"-c": "inline data"}),
    "pdb, cProfile, runpy": replace(_INTERPRETER, code="-c", data="-o -s"),
    "node, nodejs, tsx, ts-node, zx, bun, bun run, deno run": replace(
        _INTERPRETER, inline="-e --eval", script="--run", interactive="-i --interactive", flags=_NODE_FLAGS,
        code="-r --require --import --loader --experimental-loader --preload --env-file --test-reporter",
        data="-C --conditions --input-type --title", modes={"-p": "inline data", "--print": "inline data"},
        has_unlisted_options=True),
    "deno": replace(_INTERPRETER, flags=_NODE_FLAGS, has_unlisted_options=True),
    "deno eval": replace(_INTERPRETER, operands="inline data"),
    # With these modes perl opens each operand with two-argument `open`, which runs "COMMAND|".
    "perl": replace(
        _INTERPRETER, inline="-e -E", code="-M -m -I -F", attached="-i -x -C -D -d -V", interactive="-d",
        modes=dict.fromkeys(("-n", "-p", "-a", "-F"), "... code"),
        advice=f"{_SCRIPT_ADVICE} With -n or -p use stdin, since perl runs a file name that ends in '|'."),
    "ruby, jruby, irb": replace(
        _INTERPRETER, inline="-e", code="-r -I", data="-C -E", attached="-i -x -F -W -K"),
    "php": replace(_INTERPRETER, inline="-r -R --run", script="-f -F --file", code="-B -E -d -c -z"),
    "lua, luajit, Rscript, osascript": replace(_INTERPRETER, inline="-e", code="-l", interactive="-i"),
    "julia": replace(_INTERPRETER, inline="-e -E --eval --print", code="-L --load -J", data="-t -p"),
    "R": replace(_INTERPRETER, operands="data", inline="-e", script="-f --file"),
    "tclsh, wish, expect, guile, groovy, jshell": replace(_INTERPRETER, inline="-c -e"),
    "java": ProgramSyntax(
        "script data", _SCRIPT_ADVICE, code="-cp -classpath --class-path -p --module-path",
        has_short_options=False),
    "awk, gawk, mawk, nawk, original-awk": ProgramSyntax(
        "script data", """Pass the value as a variable, as in [awk, -v, "name={name}", '$1 == name'].""",
        inline="-e --source", script="-f --file -E --exec", code="-i --include -l --load -W",
        data="-v --assign -F --field-separator"),
    "sed, gsed": ProgramSyntax(
        "script data", "Give sed a fixed script, or use `awk -v` or `grep -e` to match a value.",
        inline="-e --expression", script="-f --file", data="-l --line-length", attached="-i", permutes=True),
    "jq, gojq, jaq, yq, yq eval, yq e": ProgramSyntax(
        "script data", """Pass the value as a variable, as in [jq, --arg, name, "{name}", '.[$name]'].""",
        code="-L --library-path", data="--indent", pair="--arg --argjson --slurpfile --rawfile",
        flags="--slurp", permutes=True),
    "sqlite, duckdb": ProgramSyntax(
        "data inline", _SQL_ADVICE, inline="-c -s", code="-cmd -init", has_short_options=False,
        data="-separator -newline -nullvalue -vfs", permutes=True, runs_stdin=True),
    "psql": ProgramSyntax(
        "data", _SQL_ADVICE, inline="-c --command", script="-f --file", code="-o --output", permutes=True,
        data="-d -h -p -U -v -F -R -P -L -T --dbname --host --port --username --set --variable",
        runs_stdin=True),
    "mysql, mariadb": ProgramSyntax(
        "data", _SQL_ADVICE, inline="-e --execute", code="--init-command --pager", data="-u -h -P -D -S",
        attached="-p", permutes=True, runs_stdin=True),
    "mongosh": ProgramSyntax(
        "data script", inline="--eval", script="-f --file", permutes=True, runs_stdin=True),
    "gnuplot, gdb, ed, ex, vi, vim, nvim": ProgramSyntax(
        "data", code="-e -c -ex -x -S --cmd --eval-command", has_short_options=False, permutes=True,
        runs_stdin=True),
    "make, gmake": ProgramSyntax(
        "code", script="-f --file", code="-E --eval -C -I", attached="-j", permutes=True),
    "timeit, cmd, eval": ProgramSyntax("code"),
    "at, batch, crontab, code": ProgramSyntax("data", script="-f", runs_stdin=True),
    "dc, bc": replace(_INTERPRETER, inline="-e --expression", script="-f --file"),
    "emacs": ProgramSyntax("data", code="--eval --execute --script -l --load -f --funcall", permutes=True),
    "redis-cli": ProgramSyntax("subcommand", _DISPATCHER.advice, data="-h -p -n -a -u -s", code="--eval"),
    "redis-cli eval, redis-cli EVAL": ProgramSyntax("inline data", _SCRIPT_ADVICE),
    "clickhouse-client": ProgramSyntax(
        "inline", _SQL_ADVICE, inline="-q --query", data="-h -u -d", runs_stdin=True),
    "adb": replace(_DISPATCHER, data="-s -t -H -P"),
    # Programs that pass their operands to a shell
    "ssh, autossh, rsh, mosh": ProgramSyntax(
        "data shell", _REMOTE_ADVICE, code="-o -F -I -J",
        data="-B -b -c -D -E -e -i -L -l -m -O -P -p -R -S -W -w", runs_stdin=True),
    "su, runuser": ProgramSyntax(
        "data code", _REMOTE_ADVICE, shell="-c --command --session-command", code="-s --shell",
        data="-g -G -u --user --group", modes={"-u": "command", "--user": "command"}, runs_stdin=True),
    "script, sg": ProgramSyntax(
        "data shell", _REMOTE_ADVICE, shell="-c --command", permutes=True, runs_stdin=True),
    "watch": replace(_WRAPPER, operands="shell", data="-n --interval", modes={"-x": "command"}),
    "parallel, hyperfine, tmux, screen, adb shell, git submodule foreach": ProgramSyntax(
        "shell", _REMOTE_ADVICE, runs_stdin=True),
    # Wrappers
    "nohup, setsid, busybox, toybox, command, exec, unbuffer, chronic, fakeroot, tini, dumb-init, valgrind, "
    "firejail, setpriv, prlimit, caffeinate, git bisect run, poetry run, pipenv run, pdm run, hatch run, "
    "pixi run, bundle exec": _WRAPPER,
    "env": replace(_WRAPPER, command="-S --split-string", data="-u --unset -C --chdir -a --argv0"),
    "timeout, gtimeout": replace(_WRAPPER, operands="data command", data="-s --signal -k --kill-after"),
    "nice, ionice": replace(_WRAPPER, data="-n --adjustment -c --class --classdata"),
    "stdbuf": replace(_WRAPPER, data="-i -o -e --input --output --error"),
    "time": replace(_WRAPPER, data="-f --format -o --output"),
    "strace, ltrace": replace(_WRAPPER, variable="-E", code="-o", data="-e -p -s -u -a -P"),
    "taskset, chrt, gosu, su-exec, setarch, faketime": replace(_WRAPPER, operands="data command"),
    "flock": replace(
        _WRAPPER, operands="data command", shell="-c --command",
        data="-w --wait --timeout -E --conflict-exit-code"),
    "numactl, xvfb-run": replace(_WRAPPER, data="-N -C -m -n -s -f -e"),
    "bwrap": replace(
        _LAUNCHER, flags="--unshare-* --share-net --die-with-parent --new-session --clearenv",
        pair="--bind --bind-try --ro-bind --ro-bind-try --dev-bind --symlink --setenv"),
    "sshpass": replace(_WRAPPER, data="-p -f -d -P"),
    "xargs": replace(
        _WRAPPER, attached="-i -e -l",
        data="-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars"),
    "sudo, doas, pkexec": replace(
        _SHELL_WRAPPER, data="-u -g -C -D -p -R -r -t -T -U --user --group --chdir --chroot --prompt",
        modes=dict.fromkeys(("-s", "-i", "--shell", "--login"), "shell")),
    "chroot": replace(_SHELL_WRAPPER, operands="code command", data="--userspec --groups"),
    "nsenter, unshare": replace(_SHELL_WRAPPER, data="-t --target -S --setuid -G --setgid -R --root"),
    "systemd-run": replace(
        _LAUNCHER, variable="-E --setenv", code="-p --property", data="-u -M",
        flags="--user --scope --wait --pipe --quiet --collect"),
    "docker, docker container, docker compose, kubectl": replace(
        _DISPATCHER, data="-H -c -l -f -p -n --context --namespace"),
    "docker run, docker container run, docker compose run, docker create": _CONTAINER,
    "docker exec, docker container exec, docker compose exec": replace(_CONTAINER, operands="data command"),
    "kubectl exec, kubectl run": replace(
        _LAUNCHER, operands="data command", data="-c -n --container --namespace", flags="--stdin --tty"),
    "uv, uv tool, npm, pnpm, yarn, pipx, poetry, pipenv, pdm, hatch, pixi, bundle, conda, "
    "git bisect, git submodule": replace(_DISPATCHER, flags="--quiet --silent --version"),
    "uv run, uvx, uv tool run, pipx run": replace(
        _LAUNCHER, code="-w --with --from --spec -p --python --project --directory --env-file --index",
        flags=_UV_FLAGS),
    "conda run": replace(_LAUNCHER, code="-n --name -p --prefix", flags="--no-* --live-stream"),
    "npx, pnpx, bunx, bun x, npm exec, npm x, pnpm exec, pnpm dlx, yarn exec, yarn dlx": replace(
        _LAUNCHER, shell="-c --call", code="-p --package", flags="--yes --no --no-* --quiet --silent"),
    "npm run, pnpm run, yarn run, go run": ProgramSyntax("script data"),
    # Programs with options that run a command
    "find": ProgramSyntax(
        "data", _WRAPPER.advice, command="-exec -execdir -ok -okdir", has_short_options=False, permutes=True),
    "git": ProgramSyntax("subcommand", _DISPATCHER.advice, variable="-c", code="--exec-path --config-env",
        data="-C --git-dir --work-tree --namespace"),
    "git rebase, git difftool": ProgramSyntax("data", code="-x --exec --extcmd", permutes=True),
    "git clone, git fetch, git pull, git push, git ls-remote, git archive": ProgramSyntax(
        "data", variable="-c --config", code="--upload-pack --receive-pack --exec", data="-b -o",
        permutes=True),
    "tar": ProgramSyntax(
        "data", data="-f -C -T -X", flags="--checkpoint", permutes=True,
        code="-I -F --use-compress-program --to-command --checkpoint-action --info-script --rsh-command"),
    "rsync": ProgramSyntax("data", code="-e --rsh --rsync-path", permutes=True),
    "scp, sftp": ProgramSyntax("data", code="-o -S -F -J -D -b", data="-P -i -l -c"),
    "rg, sort": ProgramSyntax(
        "data", code="--pre --compress-program", data="-e -g -t -k -m -A -B -C", permutes=True),
}
# fmt: on
PROGRAMS = {name: program for names, program in _PROGRAMS.items() for name in names.split(", ")}
_ALIASES = {
    **dict.fromkeys(("podman", "nerdctl"), "docker"),
    **dict.fromkeys(("mamba", "micromamba"), "conda"),
    "docker-compose": "docker compose",
    "oc": "kubectl",
}


def normalize_program_name(word: str) -> str:
    """Return a program's name without its directory, version and `.exe` suffix.

    >>> [normalize_program_name(word) for word in ("/usr/bin/python3.14t", "tsx@latest", "sha256sum")]
    ['python', 'tsx', 'sha256sum']
    """
    name = re.sub(r"(-?\d[\d.]*([a-z]|-.*)?|@.*)?(\.exe)?$", "", re.split(r"[/\\]", word)[-1], count=1)
    return _ALIASES.get(name, name)
