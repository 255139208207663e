# One daemon for each camera, all publishing to your broker. See docs/several-cameras.md.
# Put BROKER, PASSWORD and each camera's URL in a file .env beside this one, and run:
#   docker compose -f compose.cameras.yaml up -d
name: emosense-cameras

x-settings: &settings
  EMOSENSE_WEB__HOST: 0.0.0.0
  EMOSENSE_WEB__PASSWORD: ${PASSWORD:?choose a password for the web UI}
  EMOSENSE_MQTT__HOST: ${BROKER:?give the host name of the broker}
  EMOSENSE_MQTT__USER: ${BROKER_USER:-}
  EMOSENSE_MQTT__PASSWORD: ${BROKER_PASSWORD:-}
  TZ: ${TZ:-UTC}

x-camera: &camera
  build: { context: ../.., dockerfile: deploy/container/Containerfile }
  # NAME determines the device id, the directory in the shared volume, and the web UI's port.
  entrypoint: [tini, --, sh, -c, 'exec emosense-camera "$$NAME" run --no-demo']
  healthcheck:
    test: [CMD-SHELL, 'emosense-camera "$$NAME" status']
  network_mode: host
  volumes: ["state:/var/lib/emosense-cameras"]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges"]
  restart: unless-stopped

services:
  door:
    <<: *camera
    environment: { <<: *settings, NAME: door, EMOSENSE_CAMERA__SOURCE: "${DOOR:?give its URL}" }
  kitchen:
    <<: *camera
    environment: { <<: *settings, NAME: kitchen, EMOSENSE_CAMERA__SOURCE: "${KITCHEN:?give its URL}" }
  office:
    <<: *camera
    environment: { <<: *settings, NAME: office, EMOSENSE_CAMERA__SOURCE: "${OFFICE:?give its URL}" }
  shop:
    <<: *camera
    environment: { <<: *settings, NAME: shop, EMOSENSE_CAMERA__SOURCE: "${SHOP:?give its URL}" }

volumes:
  state:
