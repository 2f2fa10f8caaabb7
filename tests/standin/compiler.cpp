// Compiles the body of a function: resolves names, lays out the frame and decodes each statement.
#include <algorithm>
#include <unordered_map>

#include "decode.h"

namespace standin {

bool Statement::take(std::string_view modifier) {
  const auto found = std::find(modifiers.begin(), modifiers.end(), modifier);
  if (found == modifiers.end()) return false;
  modifiers.erase(found);
  return true;
}

int Statement::choose(std::initializer_list<std::string_view> choices) {
  for (size_t index = 0; index < choices.size(); ++index) {
    if (take(choices.begin()[index])) return static_cast<int>(index);
  }
  return -1;
}

void Statement::pair_destination() {
  if (widths.at(0) == 1) operands.insert(operands.begin() + 1, {kSink, 0});
}

namespace {

struct Symbol {
  Operand operand;
  int words = 1;  // a 128-bit register takes two
};

struct Scope {
  std::unordered_map<std::string_view, Symbol> symbols;
  std::map<std::string_view, int> families;  // `%r<9>`, with the words in each member
  std::map<std::string_view, size_t> labels;
  std::vector<std::pair<size_t, std::string_view>> open_branches;
};

using SharedAddresses = std::map<std::string_view, Word>;

Extent place(Word& end, const Declaration& declared) {
  const Extent extent{round_up(end, declared.alignment), declared.size};
  end = extent.offset + extent.size;
  return extent;
}

class Compiler {
 public:
  Compiler(Kernel& kernel, Function& function, const Globals& globals, SharedAddresses& shared)
      : kernel_(kernel), function_(function), globals_(globals), shared_(shared) {}

  void compile(const FunctionSource& source) {
    scopes_.emplace_back();
    for (const Declaration& declared : source.parameters) {
      if (&function_ == &kernel_.entry) {
        function_.parameters.push_back(place(kernel_.parameter_size, declared));
        define(declared.name, {kZero, kParameterWindow + function_.parameters.back().offset});
      } else {
        function_.parameters.push_back(define_local(declared));
      }
    }
    for (const Declaration& declared : source.results) {
      function_.results.push_back(define_local(declared));
    }
    cursor_ = source.body;
    do {
      compile_item();
    } while (scopes_.size() > 1);
    if (!scopes_[0].open_branches.empty()) cursor_.fail("a branch has no target");
    emit(leave, {});
    function_.frame_size = round_up(function_.frame_size, 64);
  }

 private:
  void compile_item() {
    line_ = cursor_.at->line;
    const std::string_view word = cursor_.peek();
    if (cursor_.accept("{")) {
      scopes_.emplace_back();
    } else if (cursor_.accept("}")) {
      close_scope();
    } else if (word == ".loc") {
      cursor_.skip_line();
    } else if (word == ".pragma" || word == ";") {
      cursor_.skip_past(";");
    } else if (word.substr(0, 4) == ".reg") {
      declare_registers();
    } else if (cursor_.accept(".local") || cursor_.accept(".param")) {
      define_local(parse_declaration(cursor_));
    } else if (cursor_.accept(".shared")) {
      const Declaration declared = parse_declaration(cursor_);
      define(declared.name, {kZero, shared_address(declared)});
    } else if (cursor_.at[1].text == ":") {
      define_label();
    } else {
      compile_guarded();
    }
  }

  void close_scope() {
    const Scope scope = std::move(scopes_.back());
    scopes_.pop_back();
    for (const auto& [position, label] : scope.open_branches) {
      const auto found = scope.labels.find(label);
      if (found == scope.labels.end()) {
        scopes_.back().open_branches.emplace_back(position, label);
      } else {
        function_.code[position].jump = static_cast<int>(found->second - position);
      }
    }
  }

  void define(std::string_view name, Operand operand) { scopes_.back().symbols[name] = {operand}; }

  Extent define_local(const Declaration& declared) {
    const Extent extent = place(function_.frame_size, declared);
    define(declared.name, {kFrame, extent.offset});
    return extent;
  }

  void define_label() {
    const std::string_view label = cursor_.next();
    cursor_.expect(":");
    scopes_.back().labels[label] = function_.code.size();
    if (!cursor_.accept(".branchtargets")) return;
    do {
      branch_tables_[label].push_back(cursor_.next());
    } while (cursor_.accept(","));
  }

  Symbol new_register(int words = 1) {
    const Symbol symbol{{function_.register_count, 0}, words};
    function_.register_count += words;
    return symbol;
  }

  void declare_registers() {
    std::string_view type = cursor_.next().substr(4);
    if (type.empty()) type = cursor_.next();
    const int words = type == ".b128" ? 2 : 1;
    do {
      const std::string_view name = cursor_.next();
      if (cursor_.accept("<")) {
        scopes_.back().families[name] = words;
        cursor_.skip_past(">");
      } else {
        scopes_.back().symbols[name] = new_register(words);
      }
    } while (cursor_.accept(","));
    cursor_.expect(";");
  }

  Word shared_address(const Declaration& declared) {
    if (declared.size == 0) return kDynamicSlot << kSharedSlotBits;
    Word& address = shared_[declared.name];
    if (!address) {
      address = kernel_.shared_slots.size() << kSharedSlotBits;
      kernel_.shared_slots.push_back(place(kernel_.shared_size, declared));
    }
    return address;
  }

  Symbol look_up(std::string_view name) {
    const std::string_view family = name.substr(0, name.find_last_not_of("0123456789") + 1);
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (auto found = scope->symbols.find(name); found != scope->symbols.end())
        return found->second;
      if (auto found = scope->families.find(family); found != scope->families.end()) {
        return scope->symbols[name] = new_register(found->second);
      }
    }
    if (name == "_") return {{kSink, 0}};
    if (name == "WARP_SZ") return {{kZero, 32}};
    if (auto found = globals_.addresses.find(name); found != globals_.addresses.end()) {
      return {{kZero, found->second}};
    }
    if (auto found = globals_.shared.find(name); found != globals_.shared.end()) {
      return {{kZero, shared_address(found->second)}};
    }
    int mode = 0;
    const Handler read = special_register(name, mode);
    if (!read) cursor_.fail("unknown name " + std::string(name));
    const Symbol copy = new_register();
    emit(read, {copy.operand}).mode = mode;
    return copy;
  }

  void parse_value(std::vector<Operand>& operands) {
    if (cursor_.at_number()) return operands.push_back({kZero, cursor_.number()});
    const bool inverted = cursor_.accept("!");
    Symbol symbol = look_up(cursor_.next());
    if (inverted) {
      const Symbol original = std::exchange(symbol, new_register());
      emit(invert_predicate, {symbol.operand, original.operand});
    }
    if (cursor_.accept("+") || cursor_.peek() == "-") symbol.operand.offset += cursor_.number();
    operands.push_back(symbol.operand);
    if (symbol.words == 2) operands.push_back({symbol.operand.reg + 1, 0});
  }

  void parse_argument(std::vector<Operand>& operands) {
    const char* closer = cursor_.accept("[")   ? "]"
                         : cursor_.accept("{") ? "}"
                         : cursor_.accept("(") ? ")"
                                               : nullptr;
    if (closer && cursor_.accept(closer)) return;
    do {
      parse_value(operands);
    } while (cursor_.accept(closer ? "," : "|"));
    if (closer) cursor_.expect(closer);
  }

  Instruction& emit(Handler handler, const std::vector<Operand>& operands) {
    Instruction& instruction = function_.code.emplace_back();
    if (operands.size() > std::size(instruction.operands)) cursor_.fail("too many operands");
    instruction.run = handler;
    instruction.line = line_;
    std::copy(operands.begin(), operands.end(), instruction.operands);
    return instruction;
  }

  void emit_branch(std::string_view label, Operand predicate = {}, bool when = false) {
    scopes_.back().open_branches.emplace_back(function_.code.size(), label);
    emit(branch_if, {predicate, {kZero, when}});
  }

  void compile_guarded() {
    const bool guarded = cursor_.accept("@");
    const bool when = guarded && !cursor_.accept("!");
    const Operand predicate = guarded ? look_up(cursor_.next()).operand : Operand{};
    const std::string_view name = cursor_.next();
    if (name == "bra" || name == "bra.uni") return emit_branch(cursor_.next(), predicate, when);

    const size_t guard = function_.code.size();
    if (guarded) emit(branch_if, {predicate, {kZero, !when}});
    if (name == "call" || name == "call.uni") {
      compile_call();
    } else if (name == "brx.idx" || name == "brx.idx.uni") {
      compile_indexed_branch();
    } else {
      compile_statement(name);
    }
    cursor_.expect(";");
    if (guarded) function_.code[guard].jump = static_cast<int>(function_.code.size() - guard);
  }

  void compile_indexed_branch() {
    std::vector<Operand> operands;
    parse_value(operands);
    cursor_.expect(",");
    const auto& labels = branch_tables_[cursor_.next()];
    emit(branch_indexed, {operands[0], {kZero, labels.size()}});
    for (const std::string_view label : labels) emit_branch(label);
  }

  void compile_call() {
    std::vector<Operand> results, arguments;
    if (cursor_.peek() == "(") {
      parse_argument(results);
      cursor_.expect(",");
    }
    const std::string_view name = cursor_.next();
    if (cursor_.accept(",")) parse_argument(arguments);
    results.resize(1);
    if (name == "vprintf" && arguments.size() == 2) {
      emit(call_printf, {results[0], arguments[0], arguments[1]});
      return;
    }
    if (name == "cudaGraphSetConditional" && arguments.size() == 2) {
      emit(call_set_conditional, arguments);
      return;
    }
    const auto source = globals_.functions.find(name);
    if (source == globals_.functions.end()) cursor_.fail("unknown function " + std::string(name));
    const auto [callee, is_new] = kernel_.callees.try_emplace(std::string(name));
    if (is_new) Compiler(kernel_, callee->second, globals_, shared_).compile(source->second);
    if (arguments.size() != callee->second.parameters.size()) cursor_.fail("wrong argument count");
    emit(call_function, results).callee = &callee->second;
    for (const Operand& argument : arguments) emit(nullptr, {argument});
  }

  void compile_statement(std::string_view name) {
    Statement statement;
    statement.opcode = name.substr(0, name.find('.'));
    for (size_t dot = name.find('.'); dot != name.npos;) {
      const size_t start = dot + 1;
      dot = name.find('.', start);
      const std::string_view part = name.substr(start, dot - start);
      if (const auto type = parse_type(part)) {
        statement.types.push_back(*type);
      } else {
        statement.modifiers.push_back(part);
      }
    }
    while (cursor_.peek() != ";") {
      const size_t before = statement.operands.size();
      parse_argument(statement.operands);
      statement.widths.push_back(static_cast<int>(statement.operands.size() - before));
      cursor_.accept(",");
    }
    for (const auto decode : {decode_move, decode_access, decode_collective, decode_control,
                              decode_integer, decode_floating}) {
      const Handler handler = decode(statement);
      if (!handler) continue;
      if (!statement.modifiers.empty()) break;
      emit(handler, statement.operands).mode = statement.mode;
      return;
    }
    cursor_.fail("unknown instruction " + std::string(name));
  }

  Kernel& kernel_;
  Function& function_;
  const Globals& globals_;
  SharedAddresses& shared_;
  Cursor cursor_;
  int line_ = 0;
  std::vector<Scope> scopes_;
  std::map<std::string_view, std::vector<std::string_view>> branch_tables_;
};

}  // namespace

void compile_kernel(Kernel& kernel, const FunctionSource& source, const Globals& globals) {
  SharedAddresses shared;
  Compiler(kernel, kernel.entry, globals, shared).compile(source);
}

}  // namespace standin
