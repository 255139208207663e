# emosense with a broker. Put these two lines in a file .env beside this one, and run `docker compose up -d`:
#   CAMERA='rtsp://user:password@192.168.1.20/stream'
#   PASSWORD='one of your own, for the web UI and the broker'
name: emosense

services:
  emosense:
    build: { context: ../.., dockerfile: deploy/container/Containerfile }
    image: localhost/emosense
    environment:
      EMOSENSE_CAMERA__SOURCE: ${CAMERA:?give the URL of the camera}
      EMOSENSE_WEB__HOST: 0.0.0.0
      EMOSENSE_WEB__PASSWORD: ${PASSWORD:?choose a password}
      EMOSENSE_MQTT__HOST: mosquitto
      EMOSENSE_MQTT__USER: emosense
      EMOSENSE_MQTT__PASSWORD: ${PASSWORD}
      TZ: ${TZ:-UTC}
    ports: ["8080:8080"]
    volumes: ["state:/var/lib/emosense"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges"]
    restart: unless-stopped

  mosquitto:
    image: docker.io/library/eclipse-mosquitto:2
    environment:
      PASSWORD: ${PASSWORD}
    command:
      - sh
      - -ec
      - |
        cd /mosquitto/data
        rm -f passwords
        printf '%s\n' "$$PASSWORD" "$$PASSWORD" | mosquitto_passwd -c passwords emosense
        chown mosquitto: . passwords
        printf '%s\n' 'listener 1883' "password_file $$PWD/passwords" 'persistence true' "persistence_location $$PWD/" >emosense.conf
        exec mosquitto -c emosense.conf
    ports: ["1883:1883"]
    volumes: ["broker:/mosquitto/data"]
    restart: unless-stopped

volumes:
  state:
  broker:
