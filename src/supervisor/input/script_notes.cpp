#include "supervisor/input/script_notes.h"

#include <map>

#include "supervisor/input/journal.h"

namespace dpcheck {

// A field that a kind of note does not have keeps its default.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Note, step)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(MeetingNote, step, rank, world)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(WrapperNote, step, kind, gpus, axis, buffers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(RootNote, step, gpus)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(PiecesNote, step, names, elements, declared, constant, is_declared,
                                                data_ranks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(LayoutNote, step, names, elements, targets, places, guessed, groups)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(OwnSaveNote, step, path, elements)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(UpdateNote, step, rates, stale, loss, names, sizes, weights, gradients,
                                                pieces, optimizers, time)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(StepNote, step, moves, gradients)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(FrozenNote, step, model, digest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(CutNote, step, rows, stride)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(PassNote, step, dataset, number)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(OrderNote, step, dataset, number, length, size, shortened, indices)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(BatchNote, step, dataset, number, backwards, digests)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(IdentityNote, step, dataset, digest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(RowsNote, step, digests, shape)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(DrawNote, step, shuffles, floating, shape, count, digest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(CollectiveNote, step, operation, arguments, in_backward, in_call,
                                                in_step, of_activations, ranks, backwards)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(GpuNote, step, index, visible)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(AccessNote, step, path, writes, meetings, began, time)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ContentNote, step, path, digest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(LoadNote, step, module, tensors, reached, reachable, has_prefix)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(TextNote, step, text, evaluates, is_users)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(LinesNote, step, file, statements, ran)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(TrailNote, step, kind)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(EndNote, step, rank, stopped, torch, message, hidden, has_raised,
                                                line_began, last_model_call, is_refusal, is_after_training)

namespace {

using NoteReader = std::function<void(const nlohmann::json&, RankNotes&)>;

template <class Kind>
NoteReader into(std::vector<Kind> RankNotes::* list) {
  return [list](const nlohmann::json& event, RankNotes& notes) {
    Kind& note = (notes.*list).emplace_back(event.get<Kind>());
    note.site = location_in(event.value("site", nlohmann::json()));
    if constexpr (std::is_same_v<Kind, PassNote>) {
      note.made = location_in(event.value("made", nlohmann::json()));
      note.sampler_made = location_in(event.value("sampler_made", nlohmann::json()));
    }
  };
}

}  // namespace

RankNotes read_notes(const std::filesystem::path& journal) {
  static const std::map<std::string, NoteReader> readers{{"meeting", into(&RankNotes::meetings)},
                                                         {"met", into(&RankNotes::met)},
                                                         {"wrapper", into(&RankNotes::wrappers)},
                                                         {"root", into(&RankNotes::roots)},
                                                         {"pieces", into(&RankNotes::pieces)},
                                                         {"layout", into(&RankNotes::layouts)},
                                                         {"own_save", into(&RankNotes::own_saves)},
                                                         {"update", into(&RankNotes::updates)},
                                                         {"step", into(&RankNotes::steps)},
                                                         {"frozen", into(&RankNotes::frozen)},
                                                         {"backward_site", into(&RankNotes::backwards)},
                                                         {"unsynced", into(&RankNotes::unsynced)},
                                                         {"clip", into(&RankNotes::clips)},
                                                         {"schedule", into(&RankNotes::schedules)},
                                                         {"join", into(&RankNotes::joins)},
                                                         {"save", into(&RankNotes::saves)},
                                                         {"enlarged", into(&RankNotes::enlarged)},
                                                         {"evaluated_in", into(&RankNotes::evaluated_in)},
                                                         {"pass", into(&RankNotes::passes)},
                                                         {"evaluating", into(&RankNotes::evaluating)},
                                                         {"order", into(&RankNotes::orders)},
                                                         {"cut", into(&RankNotes::cuts)},
                                                         {"batch", into(&RankNotes::batches)},
                                                         {"pass_end", into(&RankNotes::pass_ends)},
                                                         {"identity", into(&RankNotes::identities)},
                                                         {"rows", into(&RankNotes::rows)},
                                                         {"draw", into(&RankNotes::draws)},
                                                         {"collective", into(&RankNotes::collectives)},
                                                         {"gpu", into(&RankNotes::gpus)},
                                                         {"access", into(&RankNotes::accesses)},
                                                         {"content", into(&RankNotes::contents)},
                                                         {"load", into(&RankNotes::loads)},
                                                         {"text", into(&RankNotes::texts)},
                                                         {"lines", into(&RankNotes::lines)},
                                                         {"trail", into(&RankNotes::trail)},
                                                         {"finished", into(&RankNotes::finished)},
                                                         {"failed", into(&RankNotes::failed)}};
  RankNotes notes;
  read_journal(journal, [&](const nlohmann::json& event) {
    if (const auto reader = readers.find(event.at("event")); reader != readers.end()) reader->second(event, notes);
  });
  return notes;
}

}  // namespace dpcheck
