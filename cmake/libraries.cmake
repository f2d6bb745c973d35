# Finds the libraries that every build needs. If any is missing, the last words are the command that installs them all.
find_package(PkgConfig)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(LIBRARIES IMPORTED_TARGET jansson libpcre2-8 libutf8proc yaml-0.1 zlib libzstd)
  pkg_check_modules(IMAGES IMPORTED_TARGET libjpeg libpng libwebp libwebpdemux lcms2)
  pkg_check_modules(CURL libcurl>=7.85) # for its headers: the library is loaded when a download needs it
  if(ONEWAY_TESTS)
    pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
  endif()
endif()
find_library(CSV_LIBRARY csv) # it has no pkg-config file
find_path(CSV_INCLUDE_DIR csv.h)
# Statically where that can be done. The system's libcurl may load its own, later Nettle, so a package must not carry one.
find_library(NETTLE_LIBRARY NAMES libnettle.a nettle)
find_path(NETTLE_INCLUDE_DIR nettle/sha2.h)
find_package(Iconv REQUIRED)

if(NOT (LIBRARIES_FOUND AND IMAGES_FOUND AND CURL_FOUND AND CSV_LIBRARY AND CSV_INCLUDE_DIR AND NETTLE_LIBRARY)
   OR (ONEWAY_TESTS AND NOT CMOCKA_FOUND))
  execute_process(COMMAND bash ${PROJECT_SOURCE_DIR}/scripts/install-deps.sh --check build ERROR_VARIABLE advice)
  message(NOTICE "\n${advice}") # which, unlike an error, keeps a command on one line
  message(FATAL_ERROR "Some C libraries are missing: see the lines above, and docs/install.md.")
endif()
