# `docker compose up` trains the demo model if there is none, and serves it on 127.0.0.1:8000.
# `docker compose --profile cluster up` adds two replicas behind nginx on 8080, and Prometheus on 9090.
# The training image has the CPU build of torch, unless the variable TORCH names another: see deploy/install-torch.
x-service: &service
  build: { context: ., target: serving }
  depends_on:
    train: { condition: service_completed_successfully }
  environment: [TOPSLOT_API_KEY]  # passed on if it is set; deploy/prometheus.yml then needs it too
  volumes: ["models:/models:ro"]
  read_only: true
  cap_drop: [ALL]
  stop_grace_period: 20s
  restart: unless-stopped

services:
  train:
    build: { context: ., target: training, args: { TORCH: "${TORCH:-cpu}" } }
    entrypoint: [sh, -c]
    command:
      - >-
        test -s /models/current || { folder=$$(mktemp -d) && topslot simulate $$folder &&
        topslot train $$folder/log.parquet --config $$folder/config.toml --models /models; }
    volumes: ["models:/models"]

  topslot:
    <<: *service
    ports: ["127.0.0.1:8000:8000"]

  replica-a:
    <<: *service
    profiles: [cluster]

  replica-b:
    <<: *service
    profiles: [cluster]

  nginx:
    profiles: [cluster]
    image: nginx:1.28-alpine
    depends_on:
      replica-a: { condition: service_healthy, restart: true }
      replica-b: { condition: service_healthy, restart: true }
    volumes: ["./deploy/nginx.conf:/etc/nginx/nginx.conf:ro"]
    ports: ["127.0.0.1:8080:8080"]

  prometheus:
    profiles: [cluster]
    image: prom/prometheus:v3.5.0
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
    ports: ["127.0.0.1:9090:9090"]

volumes:
  models:
