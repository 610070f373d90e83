#include <regex>
#include <set>

#include "resolver/hosts/slurm.h"
#include "resolver/kubernetes/reasons.h"
#include "tests/unit/resolving.h"

namespace tpurun {
namespace {

using namespace kubernetes;

Wait refusal(const std::string& message, int pods) {
  const Json event{{"type", "Warning"}, {"reason", "FailedCreate"}, {"message", message}};
  return must(explain_events({{"items", Json::array({event})}}, pods));
}

Pod pod_whose_container(const Json& state, const Json& conditions = Json::array()) {
  const Json status{{"name", kContainer}, {"image", "lab/train:7"}, {"state", state}};
  return read_pod(
      {{"status",
        {{"podIP", "10.0.0.1"}, {"conditions", conditions}, {"containerStatuses", Json::array({status})}}}});
}

}  // namespace

TEST_CASE("a spec that asks a scheduler for the impossible is refused with its cause") {
  Resolving resolving;
  const std::string job = "command: x\ncontainer: any\n";
  for (const auto& [keys, cause] : std::initializer_list<std::pair<const char*, const char*>>{
           {"kubernetes: {tpu: {type: v6e, topology: 2x2x2}}", "a `topology` that fits it"},
           {"kubernetes: {tpu: {type: v5e-16}}", "the size goes into `topology`"},
           {"kubernetes: {pods: 2, tpu: {type: v6e, topology: 4x4}}", "this TPU has 4 pods"},
           {"kubernetes: {template: {containers: []}}", "only `metadata` and `spec`"},
           {"kubernetes: {template: {spec: {containers: [{command: [x]}]}}}", "at the top of the spec"},
           {"kubernetes: {template: {spec: {volumes: 3}}}", "no pod template"},
           {"kubernetes: {pods: 2}\nspares: [a]", "the cluster replaces a pod"},
           {"slurm: {nodes: 2, time: 90}", "with its unit"},
           {"slurm: {nodes: 2}\nqueue: true", "Slurm's queue"}})
    CHECK_SAYS(resolving.errors(job + keys), cause);
  CHECK_SAYS(resolving.errors("command: x\nkubernetes: {pods: 2}"), "need an image");
}

TEST_CASE("any name gives pods whose addresses are valid and distinct, and Jobs that cover every host") {
  const std::regex label("[a-z]([-a-z0-9]{0,61}[a-z0-9])?");
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Dice dice(seed);
    const int slices = dice.between(1, 3);
    const Group group{.wish = {.pods = slices * dice.between(1, 5), .image = "any", .slices = slices},
                      .name = name_stem(dice.text(80, "aZ09-_. /$\"\xc3\xa9")) + "-abcde"};
    // Kubernetes calls an Indexed Job's pod JOB-INDEX, below its subdomain.
    std::set<std::string> made;
    for (const Json& job : job_manifests(group)) {
      for (int i = 0; i < job["spec"]["completions"]; ++i) {
        const std::string name = fmt::format("{}-{}", job["metadata"]["name"].get<std::string>(), i);
        CHECK_MESSAGE(std::regex_match(name, label), name);
        made.insert(name + "." + job["spec"]["template"]["spec"]["subdomain"].get<std::string>());
      }
    }
    for (int host = 0; host < group.wish.pods; ++host)
      CHECK(made.erase(address_of(group.wish, group.name, host)) == 1);
    CHECK(made.empty());
  }
}

TEST_CASE("each slice's hosts are told of their own slice") {
  const PodWish wish{.pods = 4, .slices = 2, .chips_per_pod = 4};
  const Variables variables = tpu_variables(wish, "fit", 3);
  const auto value = [&](const std::string& name) {
    return find_by(variables, name, &Variable::name)->value;
  };
  CHECK(value("TPU_WORKER_ID") == "1");
  CHECK(value("TPU_WORKER_HOSTNAMES") == "fit-s1-0.fit,fit-s1-1.fit");
  CHECK(value("MEGASCALE_SLICE_ID") == "1");
  CHECK(value("MEGASCALE_COORDINATOR_ADDRESS") == "fit-s0-0.fit");
}

TEST_CASE("a quota is only hopeless if the job could not fit into it when it is empty") {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    Dice dice(seed);
    const int pods = dice.between(1, 8);
    const int mebibytes = 256 * dice.between(1, 16);
    const int gibibytes = dice.between(1, 16);
    const std::string message = fmt::format(
        R"(pods "a" is forbidden: exceeded quota: lab, requested: memory={}Mi, used: memory=1Gi, limited: memory={}Gi)",
        mebibytes, gibibytes);
    CHECK(refusal(message, pods).is_hopeless == (pods * mebibytes > gibibytes * 1024));
  }
  CHECK(!refusal(R"(Internal error occurred: failed calling webhook "a")", 1).is_hopeless);
}

TEST_CASE("a pod's state tells a registry's outage from a wrong image, and an eviction from a lost node") {
  const auto pull = [](const std::string& cause) {
    return pod_whose_container(
               {{"waiting", {{"reason", "ErrImagePull"}, {"message", "pull \"x\": " + cause}}}})
        .wait;
  };
  CHECK(pull("not found").is_hopeless);
  CHECK(!pull("i/o timeout").is_hopeless);
  CHECK(pull("i/o timeout").reason == "the image lab/train:7 cannot be pulled: i/o timeout");

  const Json running{{"running", Json::object()}};
  const auto disrupted = [&](const char* reason) {
    return pod_whose_container(running, Json::array({{{"type", "DisruptionTarget"}, {"reason", reason}}}));
  };
  CHECK(pod_whose_container(running).is_usable);
  CHECK(disrupted("PreemptionByScheduler").fate == Problem::preempted);
  CHECK(disrupted("DeletionByTaintManager").fate == Problem::none);
  CHECK(!disrupted("DeletionByTaintManager").is_usable);
}

TEST_CASE("Kueue's and Slurm's reasons only end a wait that cannot get better") {
  const auto admission = [](const char* message) {
    const Json condition{
        {"type", "QuotaReserved"}, {"status", "False"}, {"reason", "Pending"}, {"message", message}};
    return must(explain_workload({{"status", {{"conditions", Json::array({condition})}}}}));
  };
  CHECK(admission("LocalQueue lab doesn't exist").is_hopeless);
  CHECK(!admission("insufficient unused quota for cpu in flavor a, 2 more needed").is_hopeless);
  for (const char* reason :
       {"Priority", "Resources", "QOSMaxJobsPerUserLimit", "AssocGrpGRES", "PartitionDown", "New"})
    CHECK_MESSAGE(!explain_pending(reason).is_hopeless, reason);
  for (const char* reason :
       {"PartitionTimeLimit", "QOSMaxWallDurationPerJobLimit", "DependencyNeverSatisfied"})
    CHECK_MESSAGE(explain_pending(reason).is_hopeless, reason);
}

}  // namespace tpurun
