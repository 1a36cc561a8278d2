# Three web servers, each on a port of its own:
#   muster apply examples/web.yaml && muster wait web && muster ps
name: web
kind: service
command: exec python3 -m http.server --bind 127.0.0.1 $PORT_HTTP   # drop --bind to serve others
count: 3
resources: {cpu: 0.25, memory: 256Mi}
ports: [http]
health: {http: /, port: http}
