#!/usr/bin/env bash
# A one-node SLURM cluster on loopback, in the foreground: slurm_cluster.sh FOLDER CONTROLLER_PORT NODE_PORT
# Clients need SLURM_CONF=FOLDER/slurm.conf, and FOLDER/bin first on PATH.
# There is no accounting, so job states come from squeue.
set -euo pipefail
folder=$1
mkdir -p "$folder"/{state,spool,bin}
# Snakemake drops SLURM_CONF before it calls srun, which would then look for a cluster elsewhere.
printf '#!/usr/bin/env bash\nSLURM_CONF=%q exec %q "$@"\n' "$folder/slurm.conf" "$(command -v srun)" >"$folder/bin/srun"
chmod +x "$folder/bin/srun"
(umask 077 && head -c 128 /dev/urandom >"$folder/munge.key")
cat >"$folder/slurm.conf" <<CONF
ClusterName=convlab
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$2
SlurmdPort=$3
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthType=auth/munge
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
MpiDefault=none
MailProg=/bin/true
MinJobAge=3600
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=$(nproc) RealMemory=16000
PartitionName=test Nodes=node Default=YES State=UP
CONF
export SLURM_CONF=$folder/slurm.conf
trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
munged --foreground --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
  --pid-file="$folder/munged.pid" --seed-file="$folder/munged.seed" &
for _ in $(seq 100); do [ -S "$folder/munge.socket" ] || sleep 0.1; done
slurmctld -D &
slurmd -D -N node &
wait -n
