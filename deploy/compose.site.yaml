# The daemon alone, on a folder that `qstream init` has written. In deploy/.env, set:
#
#   SITE                        The folder with qstream.toml and notify.urls.
#   SITE_USER                   Its owner, as `stat -c %u:%g FOLDER` prints it.
#   SERIAL_PORT, RELAY_DEVICE   The devices, which must be present at the start.
#   SERIAL_GROUP, RELAY_GROUP   Their groups, as `stat -c %g DEVICE` prints them.
#
# A relay's program runs in the container, which has only Python and a shell. The image's kernels
# suit any CPU; to compile for this one, add `NUMBA_CPU_NAME:` with no value to `environment`.
name: qstream-site

services:
  qstream:
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: run /site/qstream.toml
    restart: unless-stopped
    stop_grace_period: 90s  # A stop works off the queues before it saves.
    logging: {driver: local}  # It rotates, which the default driver does not.
    # As the folder's owner it can read notify.urls, and write results/ and state/.
    user: ${SITE_USER:?set it to the owner of the folder, as UID:GID}
    volumes:
      - ${SITE:?set it to the folder with qstream.toml}:/site
      - /etc/localtime:/etc/localtime:ro  # Messages give the local time.
    environment:
      XDG_CACHE_HOME: /site/.cache
    devices:
      - ${SERIAL_PORT:-/dev/ttyUSB0}
      - ${RELAY_DEVICE:-/dev/null}
    group_add:
      - ${SERIAL_GROUP:-dialout}
      - ${RELAY_GROUP:-plugdev}
    network_mode: host  # The page, and a broker on this machine, keep their addresses.
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
