// Compiles GBNF to a Program and analyzes it: nullable rules, dead nodes and left recursion. The analysis takes linear
// time and does not recurse.
#pragma once

#include "runtime/text/grammar/program.h"

namespace ix::gbnf {

// For each node, whether some text leads from it to the end of its rule. Without `may_consume`, only the empty text
// counts, which finds the nullable nodes. It is a worklist algorithm: each node waits for `missing` others to finish.
inline std::vector<bool> finishing_nodes(const Program& program, bool may_consume) {
  const int size = int(program.nodes.size());
  std::vector<int> missing(size, 1);
  std::vector<int> first_waiter(size, -1);
  std::vector<std::pair<int, int>> waiters;  // linked lists: a node, and the index of the next entry
  for (int id = 0; id < size; ++id) {
    const auto wait_for = [&](int other) {
      waiters.emplace_back(id, first_waiter[other]);
      first_waiter[other] = int(waiters.size()) - 1;
    };
    const Node& node = program.nodes[id];
    const bool consumes = node.op == Op::Byte || node.op == Op::Token || node.op == Op::NotToken;
    if (id < Program::kStart || (consumes && !may_consume)) continue;
    if (node.op == Op::NextMember) {
      // A list needs all its required members, or else any one.
      const MemberList& list = program.lists[node.operand];
      for (const MemberList::Member& member : list.members)
        if (member.required || list.required == 0) wait_for(program.rules[member.rule].start);
      if (list.required > 1) wait_for(program.rules[program.nodes[list.separator].operand].start);
      missing[id] = list.required > 1 ? list.required + 1 : 1;
      continue;
    }
    wait_for(node.next);
    if (node.op == Op::Fork) wait_for(node.operand);
    if (node.op == Op::Call || (node.op == Op::Repeat && node.min > 0)) {
      wait_for(program.rules[node.operand].start);
      ++missing[id];
    }
  }
  std::vector<bool> finishes(size);
  std::vector<int> found{Program::kReturn};
  if (may_consume) found.push_back(Program::kEnd);
  for (size_t i = 0; i < found.size(); ++i) {
    finishes[found[i]] = true;
    for (int entry = first_waiter[found[i]]; entry >= 0; entry = waiters[entry].second) {
      const int waiter = waiters[entry].first;
      --missing[waiter];
      if (missing[waiter] == 0) found.push_back(waiter);
    }
  }
  return finishes;
}

// For each rule, the rules that it may call before it has consumed any input.
inline std::vector<std::vector<int>> leading_calls(const Program& program) {
  std::vector<std::vector<int>> calls(program.rules.size());
  std::vector<bool> seen(program.nodes.size());  // rules share no nodes that matter
  for (size_t rule = 0; rule < calls.size(); ++rule) {
    for (std::vector<int> open{program.rules[rule].start}; !open.empty();) {
      const int id = open.back();
      open.pop_back();
      if (seen[id]) continue;
      seen[id] = true;
      const Node& node = program.nodes[id];
      if (node.op == Op::Call || node.op == Op::Repeat) calls[rule].push_back(node.operand);
      if (node.op == Op::NextMember)
        for (const MemberList::Member& member : program.lists[node.operand].members) calls[rule].push_back(member.rule);
      if (node.op == Op::Fork) open.push_back(node.operand);
      if (node.op == Op::Fork || node.op == Op::Count || (node.op == Op::Call && program.rules[node.operand].nullable))
        open.push_back(node.next);
    }
  }
  return calls;
}

// Sorts the rules topologically by their leading calls, with a depth-first search. A cycle is left recursion.
inline void rank_rules(Program& program) {
  constexpr int kVisiting = -1;
  std::vector<std::vector<int>> calls = leading_calls(program);
  std::vector<int> path;
  int rank = int(calls.size());
  const auto enter = [&](int id) {
    Rule& rule = program.rules[id];
    if (rule.rank == kVisiting)
      fail("line {} of the grammar: the rule '{:.80}' is left-recursive; write it with * or +", rule.line, rule.name);
    if (rule.rank > 0) return;
    rule.rank = kVisiting;
    path.push_back(id);
  };
  for (int id = 0; id < std::ssize(calls); ++id) {
    for (enter(id); !path.empty();) {
      if (std::vector<int>& left = calls[path.back()]; left.empty()) {
        program.rules[path.back()].rank = rank;
        --rank;
        path.pop_back();
      } else {
        enter(left.back());
        left.pop_back();
      }
    }
  }
}

inline Program compile_program(std::string_view source, const Tokenizer& tokenizer) {
  Program program;
  ProgramBuilder(program, tokenizer).build(source);
  const std::vector<bool> nullable = finishing_nodes(program, false);
  const std::vector<bool> live = finishing_nodes(program, true);
  for (Rule& rule : program.rules) rule.nullable = nullable[rule.start];
  for (size_t id = 0; id < program.nodes.size(); ++id) {
    Node& node = program.nodes[id];
    node.live = live[id];
    // Empty repetitions are never counted, and could satisfy any minimum.
    if (node.op == Op::Repeat && program.rules[node.operand].nullable) node.min = 0;
  }
  for (const MemberList& list : program.lists)
    for (const MemberList::Member& member : list.members)
      if (const Rule& rule = program.rules[member.rule]; rule.nullable)
        fail("line {} of the grammar: a member of a list may be empty; mark it with ? instead", rule.line);
  rank_rules(program);
  if (!live[Program::kStart]) fail("no text fits the grammar or schema; look for a contradiction or endless recursion");
  return program;
}

}  // namespace ix::gbnf
