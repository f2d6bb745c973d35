# The libraries that read and write pictures.
pkg_check_modules(IMAGES REQUIRED IMPORTED_TARGET libjpeg libpng libwebp libwebpdemux)
target_link_libraries(liboneway PUBLIC PkgConfig::IMAGES)
