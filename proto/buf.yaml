version: v2
lint:
  use: [STANDARD]
  ignore_only:
    # The data format has a version of its own.
    PACKAGE_VERSION_SUFFIX: [replayring/disk]
breaking:
  use: [FILE]
