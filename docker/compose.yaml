# A head and WORKERS workers on virtual GPUs. From this folder:
#
#   USER_ID=$(id -u) GROUP_ID=$(id -g) docker compose up --build --exit-code-from head
#
# PROJECT is the folder with your scenarios, and CHECK what follows `dpcheck`. Reports go to PROJECT/dpcheck-out.
name: dpcheck

x-host: &host
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      USER_ID: ${USER_ID:-1000}
      GROUP_ID: ${GROUP_ID:-1000}
  init: true
  shm_size: 1gb
  security_opt: ["no-new-privileges:true"]

services:
  head:
    <<: *host
    command: head.sh ${CHECK:-run scenarios} --devices virtual
    environment:
      WORKERS: ${WORKERS:-1}
    volumes:
      - ${PROJECT:-..}:/project
      - meeting:/meeting

  worker:
    <<: *host
    command: worker.sh
    deploy:
      replicas: ${WORKERS:-1}
    volumes:
      - ${PROJECT:-..}:/project:ro
      - meeting:/meeting

volumes:
  # In memory, so that it is empty again once the last container has stopped.
  meeting:
    driver_opts: {type: tmpfs, device: tmpfs, o: "size=1m,mode=1777"}
