#include "launcher/transport/gateway.h"

#include "launcher/protocol/leases.h"
#include "launcher/transport/shells.h"

namespace tpurun {
namespace {

using pods::Packet;

constexpr Duration kTick = 250ms;
/// kubectl hangs without a word when the node of its pod dies. The links to the other pods must be back
/// through another before their hosts count as lost.
constexpr Duration kShortestPatience = 1500ms, kLongestPatience = 10s;
constexpr size_t kLargestPacket = size_t{256} << 10;

}  // namespace

class Gateway::PodShell final : public Shell {
 public:
  PodShell(std::shared_ptr<Gateway> gateway, uint32_t id) : gateway_(std::move(gateway)), id_(id) {}
  ~PodShell() override { leave(); }

  void close() override { leave(); }
  bool is_open() const { return gateway_ != nullptr; }
  Failure timeout_failure() const override {
    if (gateway_ && gateway_->bootstrap_ && gateway_->gate_) return gateway_->gate_->timeout_failure();
    return {Problem::connect_timeout, "timed out waiting for a shell in its pod"};
  }

 private:
  void leave() {
    if (const std::shared_ptr<Gateway> gateway = std::move(gateway_);
        gateway && gateway->shells_.erase(id_) > 0)
      gateway->post({Packet::Kind::close, id_});
  }

  void flush() override {
    for (std::string_view bytes; !(bytes = outbox_.next().substr(0, kLargestPacket)).empty();
         outbox_.drop(bytes.size())) {
      if (gateway_ && gateway_->shells_.contains(id_)) gateway_->post({Packet::Kind::data, id_, bytes});
    }
  }

  std::shared_ptr<Gateway> gateway_;
  uint32_t id_;
};

Gateway::~Gateway() {
  if (gate_) gate_->close();
}

std::shared_ptr<Shell> Gateway::open_shell(const Plan& plan, const Host& host) {
  if (!gate_) open_gate(plan);
  const auto shell = std::make_shared<PodShell>(shared_from_this(), ++last_shell_);
  shells_[last_shell_] = shell;
  const Pods::Known* known = find_by(plan.transport.pods.known, host.address, &Pods::Known::address);
  post({Packet::Kind::open, last_shell_, host.address + "\n" + (known != nullptr ? known->ip : "")});
  return shell;
}

void Gateway::open_gate(const Plan& plan) {
  const Pods& pods = plan.transport.pods;
  Strings command;
  // The last pod first, since the chief's has the most to do.
  if (!pods.known.empty())
    command = transport_command(
        plan.transport,
        {.address = pods.known[pods.known.size() - 1 - (entries_++ % pods.known.size())].address}, false);
  command.emplace_back("sh");
  gate_ = open_child_shell(loop_, command, false, explain_kubectl_exit);
  gate_->on_data = [this](std::string_view bytes) { on_data(bytes); };
  gate_->on_end = [this](const Failure& failure) { fail(failure); };
  const Duration silence = leases_of(plan).silence();
  patience_ = std::clamp<Duration>(plan.timeouts.host / 4, kShortestPatience, kLongestPatience);
  has_other_pods_ = pods.known.size() > 1;
  gate_->send(bootstrap_.emplace(agents_, 500ms)
                  .script({"gate", std::to_string(pods.port), std::to_string(silence.count())}));
  input_.clear();
  waiting_ = pods::encode({Packet::Kind::key, 0, pods.key});
  heard_at_ = ticked_at_ = monotonic_now();
  ticker_.set(kTick, [this] { tick(); });
}

void Gateway::post(const Packet& packet) {
  if (gate_) bootstrap_ ? void(waiting_ += pods::encode(packet)) : gate_->send(pods::encode(packet));
}

void Gateway::on_data(std::string_view bytes) {
  const auto self = shared_from_this();
  heard_at_ = monotonic_now();
  if (!bootstrap_) {
    input_ += bytes;
  } else {
    const Bootstrap::Step step = bootstrap_->feed(bytes);
    if (step.failure) return fail(*step.failure);
    if (step.piece) gate_->send(step.piece->header);
    if (step.piece && !step.piece->bytes.empty()) gate_->send_in_place(step.piece->bytes);
    if (!step.first_frames) return;
    bootstrap_.reset();
    gate_->send(std::exchange(waiting_, {}));
    input_ = *step.first_frames;
  }
  std::string_view rest = input_;
  while (const std::optional<Packet> packet = pods::take_packet(rest)) {
    const auto entry = shells_.find(packet->shell);
    const std::shared_ptr<PodShell> shell = entry != shells_.end() ? entry->second.lock() : nullptr;
    if (shell && packet->kind == Packet::Kind::data) std::function(shell->on_data)(packet->bytes);
    if (!shell || packet->kind != Packet::Kind::close) continue;
    shells_.erase(entry);
    const Problem kind = packet->bytes == pods::kNoDoor ? Problem::refused : Problem::dropped;
    std::function(shell->on_end)({kind, std::string(packet->bytes), "", Failure::Next::retry});
  }
  input_.erase(0, input_.size() - rest.size());
}

void Gateway::tick() {
  const Time now = monotonic_now();
  // Time in which tpurun itself did not run is not the gate's silence.
  heard_at_ += std::max<Duration>(now - std::exchange(ticked_at_, now) - 2 * kTick, 0ms);
  // Logging in to the cluster may take a while, and each dialer has a deadline of its own for that.
  const Duration patience = !bootstrap_       ? patience_
                            : has_other_pods_ ? patience_ * static_cast<int64_t>(entries_ > 1 ? entries_ : 4)
                                              : kNever;
  if (now > heard_at_ + patience)
    return fail({Problem::dropped, "the pod that tpurun had entered has fallen silent"});
  ticker_.set(kTick, [this] { tick(); });
  if (!bootstrap_) post({});
}

void Gateway::fail(Failure failure) {
  const auto self = shared_from_this();
  ticker_.cancel();
  if (gate_) std::exchange(gate_, nullptr)->close();
  // It is the fault of the pod that was entered, and not of theirs.
  if (failure.kind == Problem::dropped || (failure.kind == Problem::transport && has_other_pods_))
    failure.next = Failure::Next::retry;
  for (const auto& [id, weak] : std::exchange(shells_, {})) {
    if (const std::shared_ptr<PodShell> shell = weak.lock(); shell && shell->is_open())
      std::function(shell->on_end)(failure);
  }
}

}  // namespace tpurun
