#include "job/exchange/meeting.h"

#include <random>

#include "base/text.h"
#include "discovery/variables.h"
#include "job/outer_launcher.h"

namespace pjrt_bridge::internal {
namespace {

constexpr char kLeaderKey[] = "leader", kObjectionKey[] = "objection";
constexpr char kWelcome[] = "welcome ";  // Begins a reply that gives the prefix, and not an error.

// The store may end with rank 0, and rank 0 with the first worker of its host to fail. So after a
// disagreement it tells other hosts first, its own once none has come for a while, and then waits.
constexpr std::chrono::milliseconds kForOtherHosts(2000), kForOwnHost(300);

std::string SeatKey(int rank) { return StrCat("seat/", rank); }

std::string Encode(const Card& card) {
  return StrCat(card.token, " ", card.reply_to, " ", card.count, " ", card.host_index, " ",
                card.local_process_count, " ", card.launch_number, " ", card.launch_digest, " ",
                card.slice_shape, " ", card.slice_name);
}

std::optional<Card> Decode(const std::string& text) {
  std::vector<std::string> words = Split(text, ' ');
  if (words.size() != 9) return std::nullopt;
  auto number = [&words](int index) { return ParseInteger(words[index]).value_or(-1); };
  return Card{words[0],  words[1], number(2), number(3), number(4),
              number(5), words[6], words[7],  words[8]};
}

// A launch that was refused on one host may have been tried again there, or passed over. The digest
// matches in the first case, and the number in the second.
bool SameLaunch(const Card& a, const Card& b) {
  return a.launch_number < 0 || b.launch_number < 0 || a.launch_number == b.launch_number ||
         (!a.launch_digest.empty() && a.launch_digest == b.launch_digest);
}

// Empty if they belong together.
std::string Disagreement(const Card& first, const Card& other) {
  if (!SameLaunch(first, other)) {
    return StrCat("Hosts are in different launches: host ", first.host_index, " is in its launch ",
                  first.launch_number + 1, ", but host ", other.host_index, " is in its launch ",
                  other.launch_number + 1, ".\nLook for an earlier error on the host that is ",
                  "ahead. Every host must make the same launches, in the same order.");
  }
  if (!first.slice_shape.empty() && !other.slice_shape.empty() &&
      first.slice_shape != other.slice_shape) {
    return StrCat("Slices disagree on the job: that of ", first.slice_name, " takes it to be ",
                  first.slice_shape, ", but that of ", other.slice_name, " takes it to be ",
                  other.slice_shape, ".\nEvery slice needs the same chips, in the same topology, ",
                  "and the same MEGASCALE_NUM_SLICES.");
  }
  if (first.count == other.count) return "";
  auto started = [](const Card& card) {
    return StrCat("host ", card.host_index, " started ",
                  Counted(card.local_process_count, "worker"), " for a world of ", card.count);
  };
  return StrCat("Hosts disagree on the size of the job: ", started(first), ", but ", started(other),
                ".\nCompare `pjrt-bridge devices` on them, since one may have lost a device, or ",
                "give every host the same nprocs.");
}

// From a message and, on a second line, its hint.
Status ErrorOf(const std::string& disagreement) {
  size_t end = disagreement.find('\n');
  return FailedPreconditionError(disagreement.substr(0, end), disagreement.substr(end + 1));
}

}  // namespace

uint64_t RandomId() {
  std::random_device source;
  return (uint64_t{source()} << 32 | source()) | 1;
}

Meeting::Meeting(const std::string& topic, int rank, int count, const Placement& placement,
                 const Host& host)
    : base_(StrCat("pjrt-bridge/", topic, "-", LauncherOf(placement).JobName(host), "/")),
      rank_(rank) {
  card_.token = StrCat(RandomId());
  card_.count = count;
  card_.host_index = placement.host_index;
  card_.local_process_count = placement.local_process_count;
  std::vector<std::string> launch = Split(host.Variable(kLaunchIdentity).value_or(""), ' ');
  if (IsOurs(placement) && launch.size() == 2) {
    card_.launch_number = ParseInteger(launch[0]).value_or(-1);
    card_.launch_digest = launch[1];
  }
  std::vector<std::string> slice = Split(host.Variable(kSliceShape).value_or(""), ' ');
  if (slice.size() == 2) {
    card_.slice_shape = slice[0];
    card_.slice_name = slice[1];
  }
}

StatusOr<std::optional<Card>> Meeting::CardAt(KeyValueStore& store, const std::string& key,
                                              const std::string& reply_to) const {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::optional<std::string> text, store.TryGet(base_ + key));
  std::optional<Card> card = Decode(text.value_or(""));
  return card && card->reply_to == reply_to ? card : std::nullopt;
}

Status Meeting::Reply(KeyValueStore& store, const Card& to, const std::string& text) {
  // A host that has had this failure may launch again before we end. That launch is not ours, even
  // if it makes the same call, so it is left to wait for our next.
  if (!disagreement_.empty() &&
      failed_launch_of_host_.emplace(to.host_index, to.launch_number).first->second <
          to.launch_number) {
    return OkStatus();
  }
  if (told_.count(to.token) > 0) return OkStatus();
  if (to.host_index != card_.host_index) last_told_ = std::chrono::steady_clock::now();
  PJRT_BRIDGE_RETURN_IF_ERROR(store.Put(StrCat(base_, "reply/", to.token), text));
  told_.insert(to.token);
  return OkStatus();
}

// If another slice's card has replaced the one that this rank posted, a live process there has the
// same rank, and the meeting fails.
Status Meeting::CheckForRival(KeyValueStore& store, const std::string& own_key) {
  if (card_.slice_name.empty()) return OkStatus();
  PJRT_BRIDGE_ASSIGN_OR_RETURN(auto rival, CardAt(store, own_key, card_.reply_to));
  if (rival && !rival->slice_name.empty() && rival->slice_name != card_.slice_name) {
    failure_ = FailedPreconditionError(
        StrCat("Slices disagree on their order: those of ", card_.slice_name, " and ",
               rival->slice_name, " both have a rank ", rank_, "."),
        "Give each slice a MEGASCALE_SLICE_ID of its own, counting from 0.");
  }
  return OkStatus();
}

// A rank that disagrees with rank 0 about the job may have a number that is out of range, or is
// another's. So all such ranks post their cards under one key, which rank 0 reads here.
Status Meeting::HearObjection(KeyValueStore& store) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(auto objector, CardAt(store, kObjectionKey, card_.token));
  if (!objector) return OkStatus();
  std::string text = Disagreement(card_, *objector);
  bool same_launch = SameLaunch(card_, *objector);
  bool is_ahead = !same_launch && objector->launch_number > card_.launch_number;
  // Of two launches, only the earlier fails. The later waits for its own peers.
  if ((same_launch || is_ahead) && disagreement_.empty()) {
    disagreement_ = text;
    last_told_ = std::chrono::steady_clock::now();
  }
  return is_ahead ? OkStatus() : Reply(store, *objector, text);
}

Status Meeting::SpreadFailure(KeyValueStore& store) {
  auto quiet = std::chrono::steady_clock::now() - last_told_;
  size_t told_before = told_.size();
  for (int rank = 1; rank < card_.count; ++rank) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(auto seated, CardAt(store, SeatKey(rank), card_.token));
    if (seated && (seated->host_index != card_.host_index || quiet > kForOtherHosts)) {
      PJRT_BRIDGE_RETURN_IF_ERROR(Reply(store, *seated, disagreement_));
    }
  }
  if (quiet > kForOtherHosts + kForOwnHost && told_.size() == told_before) {
    failure_ = ErrorOf(disagreement_);
  }
  return OkStatus();
}

Status Meeting::Lead(KeyValueStore& store) {
  if (!posted_) PJRT_BRIDGE_RETURN_IF_ERROR(store.Put(base_ + kLeaderKey, Encode(card_)));
  posted_ = true;
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckForRival(store, kLeaderKey));
  if (!failure_.ok()) return OkStatus();
  PJRT_BRIDGE_RETURN_IF_ERROR(HearObjection(store));
  if (!disagreement_.empty()) return SpreadFailure(store);

  for (; first_unseen_ < card_.count; ++first_unseen_) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(auto seated, CardAt(store, SeatKey(first_unseen_), card_.token));
    if (!seated) return OkStatus();
  }
  // One that was seen early may have left since, or come again with another token.
  std::vector<Card> others;
  for (first_unseen_ = 1; first_unseen_ < card_.count; ++first_unseen_) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(auto seated, CardAt(store, SeatKey(first_unseen_), card_.token));
    if (!seated) return OkStatus();
    others.push_back(*seated);
  }
  std::string prefix = StrCat(base_, card_.token, "/");
  for (const Card& other : others) {
    PJRT_BRIDGE_RETURN_IF_ERROR(Reply(store, other, kWelcome + prefix));
  }
  prefix_ = prefix;
  return OkStatus();
}

Status Meeting::Follow(KeyValueStore& store) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(auto reply, store.TryGet(StrCat(base_, "reply/", card_.token)));
  if (reply && StartsWith(*reply, kWelcome)) {
    prefix_ = reply->substr(sizeof kWelcome - 1);
  } else if (reply) {
    failure_ = ErrorOf(*reply);
  }
  if (reply) return OkStatus();

  PJRT_BRIDGE_ASSIGN_OR_RETURN(auto leader, CardAt(store, kLeaderKey, ""));
  if (!leader) return OkStatus();
  bool agrees = Disagreement(*leader, card_).empty();
  if (agrees && card_.reply_to == leader->token) return CheckForRival(store, SeatKey(rank_));
  card_.reply_to = leader->token;
  Status status = store.Put(base_ + (agrees ? SeatKey(rank_) : kObjectionKey), Encode(card_));
  if (!status.ok()) card_.reply_to.clear();
  return status;
}

StatusOr<bool> Meeting::Step(KeyValueStore& store) {
  if (prefix_.empty() && failure_.ok()) {
    unreachable_ = rank_ == 0 ? Lead(store) : Follow(store);
    // Rank 0 may not serve the store yet, or an earlier launch's rank 0 may just have closed it.
    bool may_come_up = rank_ != 0 && unreachable_.code() == StatusCode::kUnavailable;
    if (!may_come_up) PJRT_BRIDGE_RETURN_IF_ERROR(unreachable_);
  }
  PJRT_BRIDGE_RETURN_IF_ERROR(failure_);
  return !prefix_.empty();
}

std::vector<int> Meeting::Absent(KeyValueStore& store) const {
  std::string leader = rank_ == 0 ? card_.token : card_.reply_to;
  std::vector<int> absent;
  if (leader.empty() || !unreachable_.ok()) return {0};
  for (int rank = 1; rank < card_.count; ++rank) {
    StatusOr<std::optional<Card>> seated = CardAt(store, SeatKey(rank), leader);
    if (rank != rank_ && !(seated.ok() && *seated)) absent.push_back(rank);
  }
  // With every other seat taken, the card that this rank answered was an old one.
  return absent.empty() && rank_ != 0 ? std::vector{0} : absent;
}

Status Meeting::Await(KeyValueStore& store, const std::string& what, const Patience& patience,
                      const std::function<Status()>& check) {
  // Since an earlier wait timed out, another meeting may have taken the keys.
  posted_ = false;
  card_.reply_to.clear();
  for (Status gone;;) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(bool met, Step(store));
    if (met) return OkStatus();
    // A rank may reply and then exit, so its departure counts only after one more step.
    PJRT_BRIDGE_RETURN_IF_ERROR(gone);
    if (patience.expired()) break;
    PJRT_BRIDGE_RETURN_IF_ERROR(patience.Pause());
    if (check && patience.waited() > Patience::kLongestBlock) gone = check();
  }
  if (!disagreement_.empty()) return ErrorOf(disagreement_);
  Status late = AbsenceError(what, Absent(store), patience);
  if (unreachable_.ok()) return late;
  return Status(late.code(), StrCat(late.message(), " ", unreachable_.message()),
                unreachable_.hint().empty() ? late.hint() : unreachable_.hint());
}

void Meeting::Leave(KeyValueStore& store) {
  if (rank_ != 0 && prefix_.empty() && !card_.reply_to.empty() && unreachable_.ok()) {
    (void)store.Put(base_ + SeatKey(rank_), "");
  }
}

}  // namespace pjrt_bridge::internal
