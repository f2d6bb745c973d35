# DuckDB reads Parquet, and is loaded only for that. `make test` builds this target, and plain `make` does not.
# pip hides itself from the builds that it runs, through PYTHONPATH. Nobody would see sudo ask for a password there.
add_custom_target(duckdb ALL
                  COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH BUILD=${PROJECT_BINARY_DIR}
                          bash ${PROJECT_SOURCE_DIR}/scripts/install-deps.sh $<$<BOOL:${SKBUILD}>:--no-root> parquet
                          || echo "Parquet files will be refused."
                  COMMAND_EXPAND_LISTS)

# The loader finds it by each program's search path, so that no installed file names the build folder.
list(APPEND CMAKE_BUILD_RPATH ${PROJECT_BINARY_DIR}/duckdb)
# Only the older kind of search path also serves other libraries: a sanitizer, which calls dlopen on the program's
# behalf, and those in the tarball, which need each other.
add_link_options($<$<PLATFORM_ID:Linux>:LINKER:--disable-new-dtags>)
