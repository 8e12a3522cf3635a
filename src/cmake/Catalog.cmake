# Embeds supervisor/report/catalog/*.txt, so that `dpcheck explain` reads no file. They lie under src/ since that is what a wheel
# holds and what the launcher watches for changes.
file(GLOB catalog_files CONFIGURE_DEPENDS supervisor/report/catalog/*.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${catalog_files})
set(catalog_texts "")
foreach(file IN LISTS catalog_files)
  get_filename_component(code "${file}" NAME_WE)
  file(READ "${file}" text)
  string(APPEND catalog_texts "{\"${code}\", R\"entry(${text})entry\"},\n")
endforeach()
file(CONFIGURE OUTPUT catalog/catalog_texts.inc CONTENT "@catalog_texts@" @ONLY)

# The HTML report's style sheet, likewise.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS supervisor/report/html.css)
file(READ supervisor/report/html.css style)
file(CONFIGURE OUTPUT catalog/html_style.inc CONTENT "R\"css(@style@)css\"\n" @ONLY)

target_include_directories(dpcheck_supervisor PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/catalog")
