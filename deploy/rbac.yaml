apiVersion: v1
kind: ServiceAccount
metadata: {name: kubetwin, namespace: kubetwin}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubetwin}
rules:
  - apiGroups: [""]
    resources: [pods, nodes, events, namespaces, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  # Its UID tells this cluster from any other.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [apps.kruise.io]
    resources: [clonesets]
    verbs: [list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubetwin}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubetwin}
subjects: [{kind: ServiceAccount, name: kubetwin, namespace: kubetwin}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kubetwin, namespace: kube-node-lease}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kubetwin, namespace: kube-node-lease}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubetwin}
subjects: [{kind: ServiceAccount, name: kubetwin, namespace: kubetwin}]
