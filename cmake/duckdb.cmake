# DuckDB reads Parquet, and is loaded only for that. `make test` builds this target, and plain `make` does not.
# pip hides itself from the builds that it runs, through PYTHONPATH.
add_custom_target(duckdb ALL
                  COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH BUILD=${PROJECT_BINARY_DIR}
                          bash ${PROJECT_SOURCE_DIR}/scripts/install-deps.sh parquet || echo "Parquet files will be refused.")

# The loader finds it by each program's search path, so that no installed file names the build folder.
list(APPEND CMAKE_BUILD_RPATH ${PROJECT_BINARY_DIR}/duckdb)
if(ONEWAY_SANITIZE) # A sanitizer calls dlopen on the program's behalf, and only the older kind of path reaches that far.
  add_link_options($<$<PLATFORM_ID:Linux>:LINKER:--disable-new-dtags>)
endif()
