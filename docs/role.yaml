# All that the kube runtime needs. Apply it in the sandboxes' namespace, and bind it to the workers' account.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandbox
rules:
  # patch stops a pod, and marks one that has its guest.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, patch, delete]
  # A WebSocket exec is a get, and newer clusters also ask for create.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # These two say why a pod did not start.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # The durable directories. A listing shows whether they are still there. Only a purge deletes and watches them.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, list, watch, delete]
  # Each task's record. Only `sandbox serve` lists them.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, get, list, patch, delete]
  # Only for network = "off". A policy goes with its pod.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create]
