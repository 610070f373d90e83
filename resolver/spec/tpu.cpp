#include "resolver/spec/tpu.h"

#include <algorithm>

#include "base/network.h"
#include "resolver/spec/spec.h"
#include "resolver/tpu/node.h"

namespace tpurun {
namespace {

using Kind = TpuName::Kind;

TpuName read_name(const Reader& reader, std::string_view text) {
  if (lower(text) == "self") return {Kind::self};
  if (contains(text, "googleapis.com/") && contains(text, "/projects/"))
    text.remove_prefix(text.find("projects/"));
  const auto parts = split(text, '/');
  if (parts.size() == 6 && parts[0] == "projects" && (parts[2] == "zones" || parts[2] == "regions") &&
      (parts[4] == "instances" || parts[4] == "instanceGroupManagers") &&
      std::ranges::all_of(parts, google::is_plain_name))
    return {parts[4] == "instances" ? Kind::instance : Kind::group, std::string(parts[5]),
            std::string(parts[1]), std::string(parts[3])};
  if (parts.size() == 6 && parts[0] == "projects" && parts[2] == "locations" &&
      (parts[4] == "nodes" || parts[4] == "queuedResources") &&
      std::ranges::all_of(parts, google::is_plain_name)) {
    return {parts[4] == "nodes" ? Kind::node : Kind::queued_resource, std::string(parts[5]),
            std::string(parts[1]), std::string(parts[3])};
  }
  const bool has_scheme = lower(text).starts_with("grpc://");
  const std::string_view rest = text.substr(has_scheme ? 7 : 0);
  if (const std::string address(rest.substr(0, rest.find(':'))); Endpoint::parse(address, 0))
    return {Kind::address, address};
  if (has_scheme) {
    reader.mismatch("the TPU's name", "a pod needs its name, or its other hosts are never found");
  } else if (!google::is_plain_name(text)) {
    reader.mismatch("a TPU's name, or a path such as projects/P/locations/Z/nodes/NAME");
  }
  return {Kind::any, std::string(text)};
}

std::vector<TpuName> read_names(const Reader& reader) {
  std::vector<TpuName> names;
  for (const Reader& item : reader.items()) {
    const std::string text(trim(item.node().text));
    if (text.empty()) break;
    for (const std::string_view name : split(text, ',')) names.push_back(read_name(item, trim(name)));
  }
  if (names.size() < std::max<size_t>(reader.items().size(), 1))
    reader.mismatch("a TPU's name", "is a variable unset? To run on this machine, use --local");
  // TensorFlow lists one pod's addresses like that.
  if (!names.empty() && names[0].kind == Kind::address) names.resize(1);
  if (names.size() > 1 && std::ranges::count(names, Kind::self, &TpuName::kind) > 0)
    reader.mismatch("either `self` or a list of names");
  return names;
}

std::string read_word(const Reader& reader, const char* expected) {
  std::string word = lower(trim(reader.node().text));
  if (!google::is_plain_name(word)) reader.mismatch(expected);
  return word;
}

void read_workers(const Reader& reader, TpuWish& wish) {
  if (lower(reader.node().text) == "all") return;
  Strings parts;
  for (const Reader& item : reader.items()) parts.push_back(item.node().text);
  wish.workers = parse_ranges(join(parts, ",")).value_or(Ranges{});
  if (wish.workers.empty()) reader.mismatch("all, or numbers such as 0,4-7");
}

Duration read_wait(const Reader& reader) {
  const std::string word = lower(reader.node().text);
  if (word == "true" || word == "yes") return 30min;
  const Duration wait = word == "false" || word == "no" ? 0ms : reader.duration(true);
  return wait == kNever ? 0ms : wait;
}

std::vector<Reader::Field> with_common_fields(TpuWish& wish, std::vector<Reader::Field> fields) {
  fields.insert(
      fields.end(),
      {
          {"zone", [&](const Reader& r) { wish.zone = read_word(r, "a zone such as us-central2-b"); }},
          {"project", [&](const Reader& r) { wish.project = read_word(r, "a project's id"); }},
          {"address",
           [&](const Reader& r) {
             wish.address =
                 static_cast<TpuWish::Address>(r.choice({"auto", "internal", "external", "iap"}).value_or(0));
           }},
          {"wait", [&](const Reader& r) { wish.wait = read_wait(r); }},
      });
  return fields;
}

/// Beside `instances`, `spares` names instances too, or says how many of them stand by.
void take_spares(Spec& spec, TpuWish& wish) {
  wish.fewest = static_cast<size_t>(spec.plan.min_hosts);
  for (const NodeSpec& spare : std::exchange(spec.spares, {})) {
    const std::optional<int64_t> count = parse_integer(spare.entry.address);
    count ? void(wish.spare_count += static_cast<size_t>(*count))
          : wish.spare_names.push_back(lower(spare.entry.address));
  }
}

}  // namespace

TpuWish read_tpu(const Reader& reader) {
  TpuWish wish;
  if (!reader.is_map()) return {read_names(reader)};
  reader.fields(with_common_fields(wish, {
                                             {"name", [&](const Reader& r) { wish.names = read_names(r); }},
                                             {"workers", [&](const Reader& r) { read_workers(r, wish); }},
                                             {"runtime_version",
                                              [&](const Reader& r) {
                                                wish.runtime_version =
                                                    read_word(r, "match, or a version such as 2.12.0");
                                              }},
                                         }));
  return wish;
}

TpuWish read_instances(const Reader& reader) {
  TpuWish wish{.is_for_instances = true};
  const auto add = [&](const Reader& r, Kind kind) {
    for (const Reader& item : r.items()) {
      for (const std::string_view text : split(item.node().text, ',')) {
        TpuName name = google::is_plain_name(trim(text)) ? TpuName{kind, lower(trim(text))}
                                                         : read_name(item, trim(text));
        if (name.kind != kind && name.kind < Kind::instance)
          item.mismatch("the name or the path of an instance or a group");
        wish.names.push_back(std::move(name));
      }
    }
  };
  const auto read_labels = [&](const Reader& r) {
    if (!r.is_map()) r.mismatch("a map such as {team: vision}");
    for (const Node::Entry& entry : r.node().entries) {
      if (!google::is_plain_name(entry.key)) r.mismatch("labels of letters, digits, - and _");
      wish.labels[lower(entry.key)] = read_word(r.child(entry), "a label's value");
    }
  };
  if (!reader.is_map()) {
    add(reader, Kind::any);
    return wish;
  }
  reader.fields(with_common_fields(wish, {{"name", [&](const Reader& r) { add(r, Kind::any); }},
                                          {"group", [&](const Reader& r) { add(r, Kind::group); }},
                                          {"labels", read_labels}}));
  return wish;
}

void apply_tpu_flags(const Request& request, Spec& spec, Diagnostics& diagnostics) {
  TpuWish wish = spec.tpu.value_or(TpuWish{});
  if (request.tpu && wish.is_for_instances) wish = {.project = wish.project, .zone = wish.zone};
  const auto apply = [&](const char* flag, const std::optional<std::string>& value, const auto& read) {
    if (!value) return;
    const Node node{Node::Kind::text, flag_place(std::string(flag) + " " + shell_quote(*value)), *value};
    read(Reader(node, flag, diagnostics));
    if (!request.tpu && !spec.tpu)
      diagnostics.error(node.place, "this flag is for a TPU, and the job names none", "add --tpu NAME");
  };
  apply("--tpu", request.tpu, [&](const Reader& r) { wish.names = read_names(r); });
  apply("--zone", request.zone,
        [&](const Reader& r) { wish.zone = read_word(r, "a zone such as us-central2-b"); });
  apply("--project", request.project,
        [&](const Reader& r) { wish.project = read_word(r, "a project's id"); });
  for (TpuName& name : wish.names) {
    if (request.zone) name.zone.clear();
    if (request.project) name.project.clear();
  }
  // A spec with both `tpu` and hosts is for a TPU Node, whose clients -H then replaces.
  const bool replaced = !request.tpu && request.names_hosts() && !spec.names_hosts();
  const bool wanted = (request.tpu || spec.tpu) && !request.local && !replaced;
  if (wanted && wish.names.empty() && wish.labels.empty() && diagnostics.empty())
    diagnostics.error(
        spec.tpu_place, wish.is_for_instances ? "`instances` names nothing" : "`tpu` has no `name`",
        wish.is_for_instances ? "give it `name`, `group` or `labels`" : "add it, or use --tpu NAME");
  if (wish.is_for_instances) take_spares(spec, wish);
  spec.tpu = wanted ? std::optional(wish) : std::nullopt;
}

}  // namespace tpurun
