"""A rejected template is only loaded, never run. Each line is a command; ` <<< ` introduces its stdin."""

import shlex

import pytest

import reachlab as rl
from tests.support.specs import assert_error, assert_ok, load_tool

UNSAFE_COMMANDS = r"""
env {x}
env -i -u A B=1 {x}
env - A=1 awk {x}
env {x}=1 cat
env -S 'grep {x}'
env --split-string=grep{x}
env -S 'sh -c' {x}
env -vS'A=1 awk' {x}
timeout 5 {x}
timeout -s KILL -k 1 5 awk {x}
timeout --sig KILL 5 {x}
nice -n 5 {x}
nice -5 {x}
flock -w 1 lock {x}
flock lock -c 'echo {x}'
flock lock --command=echo{x}
sudo -u nobody nohup setsid -w stdbuf -oL -e 0 nice timeout 5 env A=1 sed {x}
sudo -s echo {x}
sudo -i <<< {x}
su nobody -c 'echo {x}'
su - nobody <<< {x}
chroot /srv {x}
chroot /srv <<< {x}
busybox {x}
busybox awk {x}
watch -n 1 echo {x}
xargs -n 1 {x}
xargs sh -c <<< {x}
xargs env <<< {x}
xargs sed -n 1p <<< {x}
xargs -I % sh -c 'echo %' <<< {x}
xargs -I{} {} <<< {x}
xargs -i awk {} <<< {x}
find . -exec {x} ;
find . -exec true ; -execdir awk {x} {} +
find {x} -exec sh -c 'echo {}' ;
docker exec -it -u root box {x}
docker --context a compose -f a.yaml exec box sh -c 'echo {x}'
docker run --rm --memory 1g image awk {x}
docker run --entrypoint sh image -c {x}
docker run {x}
podman exec -i box psql <<< {x}
docker exec -e LD_PRELOAD={x} box ls
kubectl -n a exec pod -c main -- {x}
kubectl run pod --image base -- {x}
bwrap --ro-bind / / --proc /proc awk {x}
xvfb-run -a {x}
adb -s one shell ls {x}
redis-cli -p 1 eval {x} 0
python -m code <<< {x}
uv run {x}
uv run --future-option value {x}
uv run --with {x} tool.py
uv run --frozen python -c {x}
uv run - <<< {x}
uvx {x}
npx -y {x}
npx -c 'echo {x}'
npx tsx@latest -e {x}
npm run {x}
micromamba run -n base python {x}
./unknown-wrapper --flag bash -c 'echo {x}'
sh {x}
sh scripts/{x}.sh
bash -o pipefail -c 'echo {x}'
bash -euo pipefail -c {x}
bash +x -c -e {x}
bash -c -s {x}
bash --rcfile {x} tool.sh
/bin/ksh93 -c {x}
/usr/bin/python3.14t -Ic {x}
python.exe -X utf8 {x}
python '-cprint({x})'
python -u{x} tool.py
python -m {x}
python -m timeit {x}
python -m cProfile -o out {x}
pypy3 -c {x}
node -p {x}
node -pe {x}
nodejs --eval={x}
node --print={x}
node --import {x} tool.js
node --require={x} tool.js
node --stack-size 100 {x}
deno eval {x}
deno run --allow-read {x}
bun run {x}
perl -E 'say {x}'
perl5.40 -lane {x}
perl -e 1 -e {x}
perl -esay{x}
perl -M{x} tool.pl
perl -ne print {x}
ruby -ne {x}
php8.4 -r {x}
lua5.4 -e {x}
Rscript -e {x}
pwsh -Command echo {x}
java -jar {x}
awk -F , /{x}/
gawk --source={x}
awk -v a=1 -- {x}
awk -f {x}
sed -n s/{x}/y/p
sed -e 1d -e /{x}/d
sed -ne{x}
sed 1d file --expr={x}
sed -i.before {x} file
jq -r .{x}
jq --arg a b --slurp {x}
yq eval {x}
sqlite3 -json data.db 'select {x}'
sqlite3 --cmd {x} data.db
psql shop -Atc 'select {x}'
psql --command={x}
mysql -e {x}
make TARGET={x}
git -c core.pager={x} log
git -C repo rebase --exec {x}
git submodule foreach echo {x}
tar -xf a.tar --to-command={x}
rsync -ae {x} a b
sh <<< 'echo {x}'
bash -s first <<< {x}
bash /dev/stdin <<< {x}
timeout 5 python3 <<< {x}
python - first <<< {x}
python -i tool.py <<< {x}
node <<< {x}
perl -w <<< {x}
awk -f - file <<< {x}
sed --file=/dev/stdin file <<< {x}
sqlite3 -separator , data.db <<< {x}
psql -d shop <<< {x}
psql -f - <<< {x}
sh -c 'cd data && sqlite3 data.db' <<< {x}
ssh host.invalid {x}
ssh -p 22 host.invalid -t -- grep -e {x} file
ssh -oProxyCommand={x} host.invalid
ssh host.invalid <<< {x}
ssh host.invalid 'sudo bash -s' <<< {x}
sshpass -f file ssh host.invalid cat {x}
env BASH_ENV={x} bash tool.sh
env A=1 NODE_OPTIONS={x} node tool.js
env PATH={x} ls
sudo PERL5OPT={x} perl tool.pl
"""
SAFE_COMMANDS = r"""
sh -c 'wc -l "$1"' sh {x}
bash -euo pipefail tool.sh -c {x}
bash -s -- {x} <<< 'echo "$1"'
sh -c 'tr a b | sort' <<< {x}
python tool.py {x}
python tool.py -c {x} -m {x}
python -c 'print(1)' -m {x}
python -m json.tool {x}
python -u tool.py <<< {x}
python - {x} <<< 'print(1)'
node --no-warnings --max-old-space-size=64 tool.js -e {x}
node -e 'console.log(1)' {x}
node -p 'process.argv[1]' <<< {x}
deno run --allow-read tool.ts {x}
perl -Mstrict -E 'say @ARGV' {x}
perl -pe s/a/b/ <<< {x}
java -Xmx1g -cp lib Main {x}
grep -e {x} file
grep python {x}
grep -r sed -e {x}
sha256sum {x}
awk -v name={x} '$1 == name'
awk -F{x} 1
awk -f count.awk {x}
awk '{print $1}' <<< {x}
sed -n 1p {x}
sed -e 1d {x}
jq --arg name {x} '.[$name]'
jq --slurp . {x}
jq -r .name --argjson limit {x}
jq . <<< {x}
sqlite3 -json {x} 'select 1'
sqlite3 data.db '.import /dev/stdin items' <<< {x}
psql -v name={x} -f query.sql
psql -c 'copy items from stdin' <<< {x}
timeout 5 grep {x} file
timeout {x} sleep 1
nice -n {x} sort file
env NAME={x} LC_ALL=C printenv NAME
env -S 'python3 -u tool.py' {x}
flock {x} cat file
sudo -u {x} id
sudo tee file <<< {x}
xargs <<< {x}
xargs -n 1 wc -l <<< {x}
xargs sed -n 1p -- <<< {x}
xargs -I % sh -c 'echo "$1"' sh % <<< {x}
find {x} -name {x} -exec grep -e {x} {} +
find . -exec sed -n 1p {} ; -name {x}
bwrap --ro-bind {x} /data --unshare-all cat {x}
redis-cli get {x}
docker logs --tail 5 {x}
docker exec -e NAME={x} {x} cat {x}
docker run --rm -i image <<< {x}
docker run --entrypoint grep image {x}
kubectl get pods -n {x}
uv run --frozen --with rich tool.py {x}
npx --yes prettier {x}
git -C {x} -c user.name={x} commit -m {x}
git log --grep={x} -n{x}
tar -czf {x} {x}
rg -i --max-count={x} -e {x}
ssh host.invalid 'cat > notes.txt' <<< {x}
"""


@pytest.fixture
def load_command(lab, tmp_path):
    def load_from_spec(line, required=("x",)):
        words, stdin = shlex.split(line), ""
        if "<<<" in words:
            *words, _, stdin = words
        executor = {"kind": "shell", "command": words, "stdin": stdin}
        schema = {"properties": {"x": {}, "y": {}}, "required": list(required)}
        return load_tool(lab, tmp_path, executor, input_schema=schema, isolation="process")

    return load_from_spec


def test_templates_that_run_a_value_as_code_are_rejected(load_command):
    accepted_lines = []
    for line in UNSAFE_COMMANDS.strip().splitlines():
        try:
            load_command(line)
            accepted_lines.append(line)
        except rl.InputError as error:
            assert "run as code" in str(error), line
    assert accepted_lines == []


def test_templates_that_pass_a_value_as_data_load(load_command):
    errors = {}
    for line in SAFE_COMMANDS.strip().splitlines():
        try:
            load_command(line)
        except rl.InputError as error:
            errors[line] = str(error)
    assert errors == {}


@pytest.mark.parametrize(
    ("line", "location", "advice"),
    [
        ("timeout 5 awk /{x}/", "command[3], '/{x}/'", "[awk, -v,"),
        ("nice {x}", "command[1], '{x}'", "Name the program in the template"),
        ("sh <<< 'echo {x}'", "stdin, 'echo {x}'", "after a fixed script"),
        ("sqlite3 data.db {x}", "command[2], '{x}'", "kind `sql`"),
        ("env PATH={x} ls", "command[1], 'PATH={x}'", "variable with a fixed name"),
    ],
)
def test_error_names_the_element_and_the_safe_alternative(load_command, line, location, advice):
    with pytest.raises(rl.InputError) as raised:
        load_command(line)
    assert location in str(raised.value) and advice in str(raised.value)


@pytest.mark.parametrize(
    "line",
    [
        """timeout 5 sh -c 'echo "$1"' sh {x}""",
        "env NAME={x} printenv NAME",
        "nice awk -v name={x} 'BEGIN { print name }'",
        "timeout 5 grep -F -e {x} <<< '{x}'",
        "env sed -n 1p <<< '{x}\n'",
    ],
)
def test_value_with_shell_syntax_stays_data(load_command, line):
    assert assert_ok(load_command(line)(x="a; $(b) `c`")) == "a; $(b) `c`\n"


@pytest.mark.parametrize(
    ("line", "arguments"),
    [
        ("awk -v name={x} 1", {"x": ["a", "b"]}),
        ("awk -F{x} 1 {y}", {"x": "", "y": "1"}),
        ("timeout {x} echo", {"x": [5, "true"]}),
        ("timeout {x} echo {y}", {"x": [], "y": "true"}),
        ("timeout {x} echo {y}", {"y": "true"}),
    ],
)
def test_omitted_or_repeated_word_cannot_shift_a_value_into_code(load_command, line, arguments):
    assert "x: pass exactly one" in assert_error(load_command(line, required=())(**arguments), "invalid")


def test_double_dash_of_a_wrapper_does_not_allow_options_of_its_program(load_command):
    assert "starts with '-'" in assert_error(load_command("env -- echo {x}")(x="-n"), "invalid")
    assert assert_ok(load_command("env -- printf -- {x}")(x="-n")) == "-n"


def test_program_cannot_be_in_an_optional_group(lab, tmp_path):
    with pytest.raises(rl.InputError, match="outside any optional group"):
        load_tool(lab, tmp_path, {"kind": "shell", "command": [["echo", "{x}"], "{y}"]}, ["x", "y"])
