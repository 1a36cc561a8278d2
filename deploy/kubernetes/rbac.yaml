apiVersion: v1
kind: ServiceAccount
metadata: {name: muster, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: muster}
rules:
  - {apiGroups: [""], resources: [nodes, namespaces], verbs: [list, watch]}
  # `get` tells how a refused bind ended, and `delete` is for preemption.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, get, delete]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  # `patch` gives a claim that waits for its first consumer a volume, or a node.
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list, watch, patch]}
  - apiGroups: [storage.k8s.io]
    resources: [csinodes, csidrivers, csistoragecapacities, storageclasses]
    verbs: [list, watch]
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices], verbs: [list, watch]}
  # A claim is patched for its finalizer, and its status for its devices.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch, patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status], verbs: [patch]}
  - {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh], resources: [podgroups/status], verbs: [patch]}
  # In some of Volcano's releases, the status is not a subresource.
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: muster}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster}
subjects: [{kind: ServiceAccount, name: muster, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: muster-lease, namespace: kube-system}
rules:
  # Creation cannot be limited by name. The name is that of --scheduler-name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [muster], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: muster-lease, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-lease}
subjects: [{kind: ServiceAccount, name: muster, namespace: kube-system}]
