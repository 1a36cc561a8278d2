# What cases may call. The runner puts each function on PATH, where jobs find it too.

# await COMMAND...: until it succeeds.
await() {
    deadline=$(($(date +%s) + ${PATIENCE_S:-60}))
    until "$@"; do
        [ "$(date +%s)" -lt "$deadline" ] || { echo "GAVE UP waiting for: $*" >&2; return 99; }
        sleep 0.2
    done
}

# await_file FILE...
await_file() { for file; do await test -e "$file" || return; done; }

# await_text TEXT FILE
await_text() { await grep -qs -e "$1" "$2"; }

# prints TEXT COMMAND...: whether that is its output, with repeated lines as one.
prints() { wanted=$1; shift; [ "$("$@" 2>/dev/null | sort -u)" = "$wanted" ]; }

# await_state ID STATE, and await_reason ID REASON: as squeue has them.
await_state() { await prints "$2" squeue -h -t all -j "$1" -o %T; }
await_reason() { await prints "$2" squeue -h -t all -j "$1" -o %r; }

# await_end ID...: until they have left the queue.
await_end() { for job; do await prints "" squeue -h -j "$job" -o %i || return; done; }

# await_acct ID ROWS: until the job has ended, and sacct has that many rows of it, all final.
# Slurm may store a short job's end seconds before its name and partition.
await_acct() { await_end "$1" && await accounted "$1" "$2"; }
accounted() {
    rows=$(sacct -n -P -j "$1" -o JobID,State,Partition)
    [ -z "${NO_ROWS_FOR_STEPS:-}" ] || set -- "$1" 1
    [ "$(echo "$rows" | grep -c .)" -ge "$2" ] && ! echo "$rows" | grep -qE 'PENDING|RUNNING|^[^.]*\|$'
}

# submit ARGUMENT...: prints the id. Output is dropped; for it, use sbatch or batch.
submit() { sbatch --parsable -o /dev/null "$@"; }

# held ARGUMENT...: prints the id of a job that stays pending.
held() { submit --hold "$@" --wrap true; }

# running ARGUMENT...: prints the id of a job that runs until the file .go exists.
running() { job=$(submit "$@" --wrap 'await_file .go') && await_state "$job" RUNNING && echo "$job"; }

# batch ARGUMENT...: submits, and waits for the end. Quicker than --wait, which polls slowly.
batch() { job=$(sbatch --parsable "$@") && await_end "$job"; }

# inside COMMAND ARGUMENT...: the arguments, then the output of the command as such a batch job.
inside() {
    wrapped=$1
    shift
    [ $# = 0 ] || echo "# $*"
    batch -o .inside "$@" --wrap "$wrapped" && cat .inside
}

# asks 'KEY...' ARGUMENT...: the arguments, then those fields of a held job that has them.
asks() {
    keys=$1
    shift
    [ $# = 0 ] || printf '%s: ' "$*"
    job=$(held "$@") || { echo "exit $?"; return; }
    fields "$job" $keys
    scancel "$job"
}

# fields ID KEY...: on one line, those of `scontrol show job` that there are. None may hold a blank.
fields() {
    [ -n "$1" ] || { echo "no job"; return; }
    shown=$(scontrol show job "$1" | tr ' ' '\n')
    shift
    for key; do echo "$shown" | grep -e "^$key="; done | paste -s -d ' ' -
}

# try COMMAND...: the command, its output and its exit code. Its errors follow it on stderr.
try() {
    printf '$ %s\n' "$*"
    { errors=$("$@" 2>&1 >&3 3>&-); } 3>&1
    echo "exit $?"
    [ -z "$errors" ] || printf '$ %s\n%s\n' "$*" "$errors" >&2
}

# vars NAME...: on one line. A name in lower case stands for SLURM_NAME.
vars() {
    for name; do
        case $name in [a-z]*) full=SLURM_$(echo "$name" | tr a-z A-Z) ;; *) full=$name ;; esac
        printf '%s=%s\n' "$name" "$(printenv "$full" || echo '(unset)')"
    done | paste -s -d ' ' -
}

# slurm_vars: all of them, but for pids, ports, the machine's names and the site's internals.
slurm_vars() {
    env | grep -E '^(SLURM|ENVIRONMENT=|CUDA_VISIBLE)' | sort | grep -vE \
        -e '^SLURM_(CONF|TOPOLOGY_.*|WORKING_CLUSTER|NODE_ALIASES|PRIO_PROCESS|CLUSTER_NAME)=' \
        -e '^SLURM_.*_PACK_GROUP_' \
        -e '^SLURM_(.*_PORT|.*_HOST|.*_PID|.*_IPADDR|JOB_UID|JOB_GID|JOB_QOS|JOB_ACCOUNT|UMASK)='
}

# any_id: a filter for the ids of an array's elements, any of which may also be the array's.
any_id() { sed -E 's/[1-9][0-9]{6}/<ANYID>/g'; }

# listen NAME: notes signals in the file NAME until .go exists. .NAME says that it is ready.
listen() {
    for signal in HUP INT USR1 USR2 TERM; do trap "[ -e .go ] || echo $signal >>$1" $signal; done
    : >"$1"
    : >".$1"
    until [ -e .go ] || [ ! -e ".$1" ]; do sleep 0.2; done 2>/dev/null
    return 0
}

# cancel_leftovers: the runner's, after each case. It touches only jobs of this directory.
cancel_leftovers() {
    : >.go
    await none_left
}
none_left() {
    left=$(squeue -h -o '%F %Z' | grep -F " $PWD" | cut -d ' ' -f 1 | sort -u)
    [ -z "$left" ] || { scancel $left 2>/dev/null; false; }
}
