# Two classes: "local" (the default; ReadWriteOnce, tied to a node, root-owned like a cloud disk) and
# "shared" (ReadWriteMany). A claim's files are under $STATE/volumes/<volume name>.

# For each class and node. Every test has a namespace, and so a claim, of its own.
VOLUMES=150

class_manifest() {
  cat <<YAML
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: $1
  annotations: {storageclass.kubernetes.io/is-default-class: "$2"}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
YAML
}

# Takes names of the form shared-I or local-NODE-I.
create_volumes() {
  local name node mode affinity
  mkdir -p -m 755 "${@/#/$STATE/volumes/}"
  for name; do
    node="" mode=ReadWriteMany affinity="{key: kubernetes.io/os, operator: Exists}"
    if [[ $name == local-* ]]; then
      node=${name#local-} node=${node%-*}
      mode=ReadWriteOnce affinity="{key: kubernetes.io/hostname, operator: In, values: [node$node]}"
    fi
    echo "---
apiVersion: v1
kind: PersistentVolume
metadata: {name: $name, labels: {test-cluster: pool, test-cluster-node: '$node'}}
spec:
  storageClassName: ${name%%-*}
  accessModes: [$mode]
  capacity: {storage: 100Gi}
  local: {path: $STATE/volumes/$name}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [$affinity]}]}}"
  done | inside kubectl create --validate=false -f - >/dev/null
}

create_storage() {
  local names=() i n
  { class_manifest local true; class_manifest shared false; } | inside kubectl create -f - >/dev/null
  for ((i = 1; i <= VOLUMES; i++)); do
    names+=("shared-$i")
    for ((n = 1; n <= $1; n++)); do names+=("local-$n-$i"); done
  done
  create_volumes "${names[@]}"
}

recycle() {
  local names
  mapfile -t names < <(inside kubectl get pv -l test-cluster=pool \
    -o 'jsonpath={range .items[?(@.status.phase=="Released")]}{.metadata.name}{"\n"}{end}')
  ((${#names[@]})) || return 0
  inside kubectl delete pv "${names[@]}" >/dev/null
  rm -rf --one-file-system "${names[@]/#/$STATE/volumes/}"
  create_volumes "${names[@]}"
}
