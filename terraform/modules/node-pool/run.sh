# Runs lbsync for the module's two provisioners. Every value arrives in the environment and stays one word.
set -euf

if [ "${LBSYNC_TF_BYPASS:-}" = true ]; then
  echo "LBSYNC_TF_BYPASS is set: skipping lbsync $1. Load balancers may be left with deleted nodes."
  exit 0
fi

if ! command -v lbsync >/dev/null; then
  echo "lbsync is not on PATH, so node pool \"$GKE_NODE_POOL\" cannot be guarded." >&2
  echo "Install it, or set LBSYNC_TF_BYPASS=true to go on unguarded." >&2
  exit 1
fi

# Never the current context: in another cluster no Node would match, and that reads as "nothing to do".
context=${LBSYNC_TF_CONTEXT:-gke_${GKE_PROJECT}_${GKE_LOCATION}_${GKE_CLUSTER}}

case $GKE_LOCATION in
  *-?) region=${GKE_LOCATION%-?} ;;
  *) region=$GKE_LOCATION ;;
esac

# A dry run, or a drain of other Nodes, must not be inherited from the caller's shell.
unset LBSYNC_DRY_RUN LBSYNC_NODE

# Lists hold one item a line.
IFS='
'
step=$1
set -- --context="$context" --project="$GKE_PROJECT" --region="$region" --allow-empty

case $step in
  guard)
    for group in $GKE_INSTANCE_GROUPS; do
      set -- "$@" --instance-group="$group"
    done
    exec lbsync guard "$@" "$GKE_NODE_POOL"
    ;;
  drain)
    # The apply deletes these nodes, and their emptyDir volumes with them.
    # shellcheck disable=SC2086
    exec lbsync drain "$@" --yes --delete-emptydir-data \
      --selector="$DRAIN_SELECTOR" --except="$GKE_NODE_POOL" $DRAIN_ARGUMENTS
    ;;
  *)
    echo "Unknown step \"$step\": use guard or drain." >&2
    exit 2
    ;;
esac
