# One router over three simulated engines, each behind the gate:
#   docker compose up --build
#   docker compose up -d --scale engine=2 --no-recreate    # drains the one that goes
#   docker compose exec router muster status
name: muster

x-muster: &muster
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  # Above the drain timeouts below. Compose's own 10 s would cut long answers.
  stop_grace_period: 5m

services:
  router:
    <<: *muster
    # The name "engine" resolves to every engine container. Before you publish
    # the port beyond loopback, make an API key and drop --allow-anonymous.
    command: [serve, --dns, "http://engine:8000", --listen, ":8080", --admin, ":8081", --allow-anonymous, --drain-timeout, 280s]
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:8081:8081"]
    volumes: ["state:/var/lib/muster"]
    # So that the router stops first.
    depends_on: [engine]

  # For a real engine, add muster to its image, make muster the entry point,
  # and put the engine's command after "--":
  #   COPY --from=muster /usr/local/bin/muster /usr/local/bin/muster
  engine:
    <<: *muster
    command: [gate, --listen, ":8000", --drain-timeout, 280s, --, muster, sim, --port, "{port}"]
    deploy: {replicas: 3}

volumes:
  state:
