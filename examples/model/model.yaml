name: model
kind: service
command: exec python3 serve.py
count: 2
env:
  MODEL: ./weights  # A folder, so that a restart does not depend on a model hub.
  TOKENS: 4
  HOST: 127.0.0.1   # 0.0.0.0 if the proxy is on another machine
secrets: [model-key]
resources: {cpu: 0.25, memory: 2Gi}
ports: [http]
health: {http: /}
grace: 2m           # Longer than its longest answer.
update: {within: 10m}
