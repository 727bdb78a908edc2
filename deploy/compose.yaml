# Simulators, the daemon, a broker, Prometheus and Grafana.
#
#   (umask 077; echo GRAFANA_PASSWORD=choose-one >> deploy/.env)
#   docker compose -f deploy/compose.yaml up --build
#
# Then open http://127.0.0.1:3000 as admin. `--profile cluster` adds NATS, three workers and more
# masts. The daemon reads compose/qstream.toml; a secret key beside that must belong to user 10001.
name: qstream

x-confined: &confined
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}  # It rotates, which the default driver does not.

x-qstream: &qstream
  <<: *confined
  build: {context: .., dockerfile: deploy/Dockerfile}
  stop_grace_period: 90s  # A stop works off the queues before it saves.
  read_only: true
  cap_drop: [ALL]
  tmpfs: [/tmp]

x-simulator: &simulator
  <<: *qstream
  depends_on:
    qstream: {condition: service_healthy}

services:
  qstream:
    <<: *qstream
    depends_on: [mosquitto]
    ports:
      - 127.0.0.1:5555:5555
      - 127.0.0.1:5556:5556
      - 127.0.0.1:9464:9464
    volumes:
      - ./compose:/etc/qstream:ro
      - state:/var/lib/qstream
      - kernels:/var/cache/qstream
    healthcheck: &ready
      test:
        - CMD
        - python
        - -c
        - >-
          import http.client; daemon = http.client.HTTPConnection("127.0.0.1:9464");
          daemon.request("GET", "/readyz"); assert daemon.getresponse().status == 200
      interval: 5s
      start_period: 5m  # A worker first compiles any filter that the image lacks.

  wind:
    <<: *simulator
    command: simulate wind --to tcp://qstream:5555 --probes 3 --points 16

  array:
    <<: *simulator
    command: simulate array --to tcp://qstream:5555

  network:
    <<: *simulator
    command: simulate network --to tcp://qstream:5555

  grid:
    <<: *simulator
    command: simulate grid --to tcp://qstream:5555 --disturbed

  nats:
    <<: *confined
    profiles: [cluster]
    image: nats:2.11.8
    command: --config /etc/nats/qstream.conf
    cap_drop: [ALL]
    ports:
      - 127.0.0.1:4222:4222
    volumes:
      - ./compose/nats.conf:/etc/nats/qstream.conf:ro
      - nats:/data

  worker:
    <<: *qstream
    profiles: [cluster]
    command: run /etc/qstream/worker.toml
    depends_on: [nats]
    deploy: {replicas: 3}
    volumes:
      - ./compose:/etc/qstream:ro
      - kernels:/var/cache/qstream
    healthcheck: *ready

  fleet:
    <<: *qstream
    profiles: [cluster]
    command: simulate wind --to tcp://worker:5555 --probes 32 --points 16
    depends_on:
      worker: {condition: service_healthy}

  mosquitto:
    <<: *confined
    image: eclipse-mosquitto:2.0.22
    ports:
      - 127.0.0.1:1883:1883
    volumes:
      - ./compose/mosquitto.conf:/mosquitto/config/mosquitto.conf:ro

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    cap_drop: [ALL]
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.1
    cap_drop: [ALL]
    depends_on: [prometheus]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for the user admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/qstream-overview.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  state:
  kernels:
  nats:
  prometheus:
  grafana:
