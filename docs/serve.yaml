# Two servers behind one Service. Apply it in the sandboxes' namespace, beside role.yaml and a Secret `sandbox-keys`.
# docs/serve.md has the steps.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sandbox-serve
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandbox-serve
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandbox}
subjects: [{kind: ServiceAccount, name: sandbox-serve}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandbox-serve
spec:
  replicas: 2
  selector: {matchLabels: {app: sandbox-serve}}
  template:
    metadata: {labels: {app: sandbox-serve}}
    spec:
      serviceAccountName: sandbox-serve
      securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: server
          # An image of your own, with the program `sandbox` on its PATH.
          image: registry.example/sandbox:0.3
          command: [sandbox, serve]
          args:
            - --listen=0.0.0.0:7700
            # Put a proxy that ends TLS in front of the Service.
            - --behind-proxy
            - --api-key-file=/keys/keys
            - --runtime=kube
            - --image=python:3.12
            # Sandboxes are offline only if the cluster does enforce this.
            - --kube-enforces-network-policy
          env: [{name: HOME, value: /state}]
          ports: [{containerPort: 7700}]
          readinessProbe: {tcpSocket: {port: 7700}, periodSeconds: 2}
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: state, mountPath: /state}
      volumes:
        - {name: keys, secret: {secretName: sandbox-keys}}
        # It holds only copies of what the cluster has.
        - {name: state, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: sandbox-serve
spec:
  selector: {app: sandbox-serve}
  ports: [{port: 7700}]
