#include "route/direct.hpp"

#include <optional>

#include "layout/copy.hpp"
#include "route/exposure.hpp"

namespace ferry::route {
namespace {

class Exposer final : public Leg {
 public:
  Exposer(Links& links, Transfer& transfer) : links_(links), transfer_(transfer) {}

  void hear(const Note&, Reader&) override {}

  Next step() override {
    if (exposed_) return Next::note;
    if (!transfer_.gate_open()) return Next::poll;
    if (transfer_.failure) std::rethrow_exception(transfer_.failure);
    send_exposure(links_, transfer_.peer, transfer_.note(Verb::exposed), transfer_.buffer);
    exposed_ = true;
    return Next::note;
  }

 private:
  Links& links_;
  Transfer& transfer_;
  bool exposed_ = false;
};

// Starts one copy and sees it to its end.
class OneCopy {
 public:
  bool step(Transfer& transfer, const layout::Buffer& from, const layout::Buffer& to) {
    if (std::exchange(started_, true)) return transfer.over(completion_);
    transfer.unless_failed([&] {
      layout::copy({from}, {to}, transfer.bytes, completion_);
      return true;
    });
    return false;
  }

 private:
  bool started_ = false;
  gpu::Completion completion_;
};

class Copier final : public Leg {
 public:
  Copier(Links& links, Transfer& transfer) : links_(links), transfer_(transfer) {}

  void hear(const Note& note, Reader& body) override {
    gpu::Context* context = transfer_.buffer.context();
    if (note.verb != Verb::exposed || theirs_ || context == nullptr)
      throw Error(Fault::peer, "a peer broke the protocol");
    theirs_ = read_exposure(links_, transfer_.peer, *links_.peers[transfer_.peer].tables_received, body,
                            transfer_.bytes, *context);
  }

  Next step() override {
    if (!theirs_) return Next::note;
    if (!transfer_.gate_open()) return Next::poll;
    const layout::Buffer& from = transfer_.sending ? transfer_.buffer : theirs_->buffer;
    const layout::Buffer& to = transfer_.sending ? theirs_->buffer : transfer_.buffer;
    if (!copy_.step(transfer_, from, to)) return Next::poll;
    links_.channel.send(transfer_.peer, transfer_.note(Verb::done));
    return Next::finished;
  }

 private:
  Links& links_;
  Transfer& transfer_;
  std::optional<MappedBuffer> theirs_;
  OneCopy copy_;
};

class LocalCopier final : public Leg {
 public:
  LocalCopier(std::shared_ptr<Transfer> send, Transfer& receive)
      : send_(std::move(send)), receive_(receive) {}

  void hear(const Note&, Reader&) override {}

  Next step() override {
    if (!send_->gate_open()) return Next::poll;
    if (!receive_.failure) receive_.failure = send_->failure;
    if (!copy_.step(receive_, send_->buffer, receive_.buffer)) return Next::poll;
    send_->bytes = receive_.bytes;
    send_->method = Method::local;
    send_->failure = receive_.failure;
    send_->mark_complete();
    return Next::finished;
  }

 private:
  std::shared_ptr<Transfer> send_;
  Transfer& receive_;
  OneCopy copy_;
};

}  // namespace

std::unique_ptr<Leg> expose(Links& links, Transfer& transfer) {
  return std::make_unique<Exposer>(links, transfer);
}

std::unique_ptr<Leg> copy_mapped(Links& links, Transfer& transfer) {
  return std::make_unique<Copier>(links, transfer);
}

std::unique_ptr<Leg> copy_locally(std::shared_ptr<Transfer> send, Transfer& receive) {
  return std::make_unique<LocalCopier>(std::move(send), receive);
}

}  // namespace ferry::route
