# The daemon's part of `cmake --install`, and the .deb.

install(TARGETS replayring COMPONENT daemon)
install(FILES deploy/debian/replayring.service DESTINATION /lib/systemd/system
        COMPONENT service EXCLUDE_FROM_ALL)
install(FILES deploy/debian/config.yaml DESTINATION /etc/replayring
        COMPONENT service EXCLUDE_FROM_ALL)
install(DIRECTORY DESTINATION /etc/replayring/secrets
        DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE COMPONENT service EXCLUDE_FROM_ALL)
# `./run package` writes it.
install(FILES ${PROJECT_BINARY_DIR}/THIRD-PARTY-NOTICES DESTINATION share/doc/replayring
        RENAME copyright COMPONENT service EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_COMPONENTS_ALL daemon service)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The replayring project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Replay-buffer daemon for distributed reinforcement learning")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "Start it with `systemctl enable --now replayring`.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${PROJECT_SOURCE_DIR}/deploy/debian/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
