# Unless Python_EXECUTABLE is given, chooses a Python that has torch: the user's, else the one in the launchers' cache.

function(dpcheck_choose_interpreter)
  if(NOT "$ENV{DPCHECK_CACHE}" STREQUAL "")
    set(cache "$ENV{DPCHECK_CACHE}")
  elseif(NOT "$ENV{XDG_CACHE_HOME}" STREQUAL "")
    set(cache "$ENV{XDG_CACHE_HOME}/dpcheck")
  else()
    set(cache "$ENV{HOME}/.cache/dpcheck")
  endif()
  file(GLOB cached "${cache}/torch-*/complete")
  list(TRANSFORM cached REPLACE "complete$" "bin/python")
  set(candidates python3 python ${cached})
  if(NOT "$ENV{DPCHECK_PYTHON}" STREQUAL "")
    set(candidates "$ENV{DPCHECK_PYTHON}")
  endif()

  foreach(candidate IN LISTS candidates)
    execute_process(
      COMMAND "${candidate}" -c "import importlib.util as u, sys; u.find_spec('torch').name; print(sys.executable)"
      OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    if(found)
      set(Python_EXECUTABLE "${found}" CACHE FILEPATH "The Python whose torch the engine is built for")
      return()
    endif()
  endforeach()
  message(FATAL_ERROR "No Python with torch was found. Name one with -DPython_EXECUTABLE=..., or run "
                      "`launch/dpcheck --version` once, which installs torch into a cache where this build finds it.")
endfunction()

if(NOT Python_EXECUTABLE)
  dpcheck_choose_interpreter()
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
