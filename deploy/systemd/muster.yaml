# Read by muster.service. `systemctl reload muster` applies a change.

# Name the engine, or the replicas that already run:
# command: llama-server -m /srv/models/model.gguf --port {port}
# replicas: 2
# replica: [http://gpu1:8000, http://gpu2:8000]

# target: ttft=2s,tpot=80ms

listen: 127.0.0.1:8080
admin: 127.0.0.1:8081

# Replicas outlive `systemctl restart`, and also `systemctl stop`.
# To stop them too, turn this off and reload first.
keep-replicas: on
