# pip's build starts here. pip cannot install C libraries, so name the command that does, before the build fails for one.
execute_process(COMMAND bash ${CMAKE_CURRENT_LIST_DIR}/../scripts/install-deps.sh --check build
                RESULT_VARIABLE is_lacking ERROR_VARIABLE advice)
if(is_lacking)
  message(NOTICE "\n${advice}")
endif()
