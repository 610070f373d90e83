#!/usr/bin/env bash
# Creates or deletes a Spot slice, which is a managed instance group with a template and a workload policy.
#   slice.sh create NAME ZONE MACHINE_TYPE TOPOLOGY HOSTS
#   slice.sh delete NAME ZONE
set -euo pipefail
action=$1 name=$2 zone=$3
group=(instance-groups managed) policy=(resource-policies) region=${zone%-*}

exists() { gcloud compute "$@" >/dev/null 2>&1; }
remove_group() {
  if exists "${group[@]}" describe "$name" --zone="$zone"; then
    gcloud compute "${group[@]}" delete "$name" --zone="$zone" --quiet
  fi
}

if [ "$action" = delete ]; then
  remove_group
  if exists instance-templates describe "$name"; then gcloud compute instance-templates delete "$name" --quiet; fi
  if exists "${policy[@]}" describe "$name" --region="$region"; then
    gcloud compute "${policy[@]}" delete "$name" --region="$region" --quiet
  fi
  exit
fi

# A slice that has been preempted never comes back, and the API may not say so yet.
state=$(gcloud compute "${group[@]}" describe "$name" --zone="$zone" \
  --format='value(status.appliedAcceleratorTopologies[0].state)' 2>/dev/null || true)
if [ "$state" = FAILED ] || [ "${TPURUN_OUTCOME:-}" = preempted ]; then remove_group; fi

exists instance-templates describe "$name" ||
  gcloud compute instance-templates create "$name" --machine-type="$4" --provisioning-model=SPOT \
    --instance-termination-action=STOP --maintenance-policy=TERMINATE \
    --image-project=ubuntu-os-accelerator-images --image-family=ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e
exists "${policy[@]}" describe "$name" --region="$region" ||
  gcloud compute "${policy[@]}" create workload-policy "$name" --region="$region" --type=high-throughput \
    --accelerator-topology="$5"
exists "${group[@]}" describe "$name" --zone="$zone" ||
  gcloud compute "${group[@]}" create "$name" --zone="$zone" --template="$name" --size="$6" \
    --workload-policy="$name" --target-size-policy-mode=bulk --default-action-on-vm-failure=do-nothing
