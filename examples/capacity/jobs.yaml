name: db
kind: service
command: ./db
count: 2
priority: 10
resources: {cpu: 8, memory: 32Gi}
placement: {apart_from: self by zone}
---
name: render
command: ./render $MUSTER_INDEX
count: 40
priority: -1
resources: {cpu: 4, memory: 4Gi}
placement: {apart_from: db}
