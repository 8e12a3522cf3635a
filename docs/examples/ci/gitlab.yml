# Add to .gitlab-ci.yml, and set the CI variable DPCHECK_SOURCE to git+URL@COMMIT.
dpcheck:
  image: python:3.11-bookworm
  variables:
    DPCHECK_CACHE: $CI_PROJECT_DIR/.dpcheck-cache
  # The engine takes minutes to build, and changes only with torch or dpcheck.
  cache:
    key: dpcheck
    paths: [.dpcheck-cache]
    when: always
  script:
    - apt-get update
    - apt-get install -y libcli11-dev libfmt-dev libyaml-cpp-dev nlohmann-json3-dev
    - pip install -r requirements.txt "$DPCHECK_SOURCE"
    - mkdir -p dpcheck-out
    - dpcheck run scenarios --junit dpcheck-out/report.xml --html dpcheck-out/report.html
  artifacts:
    when: always
    paths: [dpcheck-out]
    reports:
      junit: dpcheck-out/report.xml
