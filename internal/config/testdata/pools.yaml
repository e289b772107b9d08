# Two pools behind one address.
listen: 127.0.0.1:9000
max-wait: 10s
pools:
  chat:
    command: llama-server -m "my model.gguf" --port {port} --temp 0.10
    replicas: 3
    alias: [gpt-4o, café]
    target: ttft=2s,tpot=80ms
    peak: 120/min
    continuation: off
  embed:
    replica:
      - http://10.0.0.5:8000
      - http://10.0.0.6:8000
    max-wait: 2s
    require-why: true
