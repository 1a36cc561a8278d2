# Will it all fit?  muster simulate examples/capacity
- {kind: node, name: east, count: 3, labels: {zone: east}, resources: {cpu: 16, memory: 64Gi}}
- {kind: node, name: west, count: 2, labels: {zone: west}, resources: {cpu: 32, memory: 64Gi}}
