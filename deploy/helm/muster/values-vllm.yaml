# vLLM on one GPU a Pod:
#   helm install llm deploy/helm/muster -f deploy/helm/muster/values-vllm.yaml --set image.repository=YOUR/muster
settings:
  target: ttft=2s,tpot=80ms

engine:
  enabled: true
  image: vllm/vllm-openai:v0.11.0
  command: [vllm, serve, Qwen/Qwen2.5-7B-Instruct, --host, 127.0.0.1, --port, "{port}"]
  resources:
    limits:
      nvidia.com/gpu: 1
  env:
    - name: HF_HOME
      value: /models
    - name: HF_TOKEN
      valueFrom:
        secretKeyRef: {name: hugging-face, key: token, optional: true}
  volumeMounts:
    - {name: models, mountPath: /models}
    - {name: shm, mountPath: /dev/shm}
  volumes:
    # Each Pod downloads the weights. A shared claim in its place starts them sooner.
    - name: models
      emptyDir: {}
    - name: shm
      emptyDir: {medium: Memory, sizeLimit: 2Gi}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
