// dpcheck run libspeech_plugin.so
#include "speech.h"

DPCHECK_SCENARIO(speech) { return speech_scenario(config.flag("model.state_on_cpu", false)); }

DPCHECK_SCENARIO(speech_with_state_on_cpu) {
  dpcheck::Scenario scenario = speech_scenario(true);
  scenario.expect = {"tensor-left-on-cpu"};
  return scenario;
}
