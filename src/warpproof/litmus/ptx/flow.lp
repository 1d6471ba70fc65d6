% Which instructions the threads execute, which barriers meet, and what depends on what.
% A thread may stop for good: at a barrier, or where a loop is cut. Such an execution has no final
% values, but its races count.
%
%   start(E)  following(E,F)  target(E,F)   F is an instruction, end(T) or cut(T)
%   controls(B,E)                           E lies between the branch B and its join
%   in_loop(E,B)  carries_registers(B)      of the loop that the branch B would cut
%   barrier(E,Scope,Number)  quorum(E,N)  arrives(E)  waits(E)

value(N,1) :- computes(N,eq,A,B), value(A,X), value(B,X).
value(N,1) :- computes(N,ne,A,B), value(A,X), value(B,Y), X != Y.
value(N,1) :- computes(N,lt,A,B), value(A,X), value(B,Y), X < Y.
value(N,1) :- computes(N,le,A,B), value(A,X), value(B,Y), X <= Y.
value(N,1) :- computes(N,gt,A,B), value(A,X), value(B,Y), X > Y.
value(N,1) :- computes(N,ge,A,B), value(A,X), value(B,Y), X >= Y.

% A register keeps its old value where a branch skips the instruction that sets it.
copies(kept(E),New) :- computes(kept(E),either,New,_), executed(E).
copies(kept(E),Old) :- computes(kept(E),either,_,Old), not executed(E).
value(N,V) :- copies(N,A), value(A,V).

executed(E) :- start(E).
executed(F) :- executed(E), following(E,F), not taken(E), not stuck(E).
executed(F) :- taken(E), target(E,F).
taken(E) :- executed(E), target(E,_), not following(E,_).
taken(E) :- executed(E), target(E,_), value(stored(E),1).
finished :- executed(end(T)) : instance(0,T,_).

% An instruction depends on the reads behind its operands, and behind the branches that lead to it.
uses(loaded(R),R) :- load(R).
uses(N,R) :- computes(N,O,A,_), O != either, uses(A,R).
uses(N,R) :- computes(N,O,_,B), O != either, uses(B,R).
uses(N,R) :- copies(N,A), uses(A,R).
uses(kept(E),R) :- computes(kept(E),_,_,_), decides(R,E).
decides(R,E) :- controls(B,E), executed(B), uses(stored(B),R).
depends(R,W) :- write(W), decides(R,W).
depends(R,W) :- write(W), uses(stored(W),R), R != W.
depends(R,W) :- write(W), uses(matches(W),R), R != W.

% A barrier is used again and again, in phases. Without a quorum, a thread's nth use is in the nth.
named(B,V) :- barrier(B,_,_), value(stored(B),V).
named(B,0) :- barrier(B,_,_), not computes(stored(B),_,_,_).
same_number(A,B) :- barrier(A,S,N), barrier(B,S,N), same_instance(S,A,B).
same_barrier(A,B) :- same_number(A,B), named(A,V), named(B,V), executed(A), executed(B).
used_before(A,B) :- same_barrier(A,B), program_order(A,B), arrives(A), arrives(B).
used_before(A,B) :- same_barrier(A,B), program_order(A,B), not arrives(A), not arrives(B).
phase(B,N) :- barrier(B,_,_), executed(B), not quorum(B,_), N = #count { A : used_before(A,B) }.
meets(A,B) :- same_barrier(A,B), phase(A,N), phase(B,N), arrives(A).

% It then waits for each thread that has such an instruction, unless that thread exits.
{ stuck(B) } :- waits(B), executed(B).
leaves(B) :- waits(B), executed(B), not stuck(B).
has_arrived(T,B) :- meets(A,B), instruction(A,T).
has_arrived(T,B) :- executed(end(T)), waits(B), not instruction(B,T).
expected(T,B) :- same_number(A,B), instruction(A,T), not quorum(B,_).
expected(T,B) :- barrier(B,1,_), instruction(B,U), instance(1,U,I), instance(1,T,I).
:- leaves(B), expected(T,B), not has_arrived(T,B).

% With a quorum, each phase takes so many arrivals, from whichever threads come first.
{ phase(B,0..(N-1)/Q) } = 1 :- quorum(B,Q), executed(B), N = #count { A : same_number(A,B) }.
full(B) :- quorum(B,Q), #count { A : meets(A,B) } = Q.
earlier(A,B) :- quorum(B,_), same_barrier(A,B), phase(A,M), phase(B,N), M < N.
follows_a_phase(B) :- earlier(A,B), phase(A,N), phase(B,N+1), full(A).
:- quorum(B,Q), #count { A : meets(A,B) } > Q.
:- quorum(B,_), phase(B,N), N > 0, not follows_a_phase(B).
:- quorum(B,_), leaves(B), not full(B).

% Threads cannot wait for each other in a circle.
#edge (arrival(A),departure(B)) : meets(A,B), leaves(B).
#edge (arrival(A),arrival(B)) : earlier(A,B).
#edge (arrival(B),departure(B)) : barrier(B,_,_).
#edge (departure(A),arrival(B)) : program_order(A,B), barrier(A,_,_), barrier(B,_,_).

% A lap that changes nothing can be left out of an execution, so cutting such a loop loses none.
% An atomic that puts back what it read changes nothing, where all accesses are morally strong.
contested(X) :- same_location(X,Y), same_location(X,Z), Y != Z, not morally_strong(Y,Z).
idle(W) :- value(loaded(W),V), value(stored(W),V), not contested(W).
has_effect(W) :- write(W), not idle(W).
has_effect(B) :- barrier(B,_,_), executed(B).
cut_short :- taken(B), in_loop(E,B), has_effect(E).
cut_short :- taken(B), carries_registers(B).

#show executed/1.
