% The PTX memory model. Each answer set is one candidate execution.
% A rule's [Section] is the heading that it states in the ISA's chapter "Memory Consistency Model".
%
% The program comes as facts about its instructions E, numbered in program order:
%   instruction(E,Thread)  load(E)  store(E)  reduction(E)  compare_and_swap(E)
%   location(E,L)  address(E,A)  proxy(E,P)  acquire(E)  release(E)
%   scope(E,S)              E is strong
%   fence(E)  fence_sc(E)  proxy_fence(E,P)  barrier(E,_,_)
%   instance(S,T,I)         thread T is in instance I of scope S, from CTA (0) to system (3)
% `flow.lp` adds executed(E), meets(A,B), leaves(B) and depends(R,W).

% [Operation types] An atomic is one operation. It is a write only if it results in one.
read(R) :- load(R), executed(R).
write(W) :- store(W), executed(W), not compare_and_swap(W).
write(W) :- store(W), executed(W), value(matches(W),1).
operation(E) :- proxy(E,_).
operation(E) :- proxy_fence(E,_).
operation(E) :- barrier(E,_,_).

% [Aliases] They are distinct virtual addresses of one location.
same_location(X,Y) :- location(X,L), location(Y,L).
overlap(X,Y) :- address(X,A), address(Y,A).

% [Scope]
same_thread(A,B) :- instruction(A,T), instruction(B,T), operation(A), operation(B).
same_instance(S,A,B) :- instruction(A,T), instruction(B,U), instance(S,T,I), instance(S,U,I),
                        operation(A), operation(B).

% [Morally strong operations]
in_each_scope(A,B) :- same_thread(A,B).
in_each_scope(A,B) :- scope(A,S), scope(B,Z), same_instance(S,A,B), same_instance(Z,A,B).
apart(X,Y) :- address(X,_), address(Y,_), not overlap(X,Y).
morally_strong(A,B) :- in_each_scope(A,B), proxy(A,P), proxy(B,P), not apart(A,B), A != B.

% [Program Order]
program_order(A,B) :- same_thread(A,B), A < B, executed(A), executed(B).

% [Initialization] A read takes its value from one write, or from the write before all others.
{ reads_from(W,R) : store(W), same_location(W,R), W != R; reads_from(initial,R) } = 1 :- read(R).
:- reads_from(W,_), store(W), not write(W).

% [Release and Acquire Patterns] A is a pattern's first operation, and W its write.
releases(W,W) :- release(W), write(W).
releases(A,W) :- release(A), program_order(A,W), overlap(A,W), write(W), scope(W,_).
releases(A,W) :- release(A), program_order(A,W), fence(A), write(W), scope(W,_).

% [Release and Acquire Patterns] B is a pattern's last operation, and R its read, which no `red` is.
strong_read(R) :- read(R), scope(R,_), not reduction(R).
acquires(R,R) :- acquire(R), strong_read(R).
acquires(R,B) :- strong_read(R), program_order(R,B), acquire(B), overlap(R,B).
acquires(R,B) :- strong_read(R), program_order(R,B), acquire(B), fence(B).

% [Observation Order]
observation(W,R) :- reads_from(W,R), morally_strong(W,R).
observation(W,R) :- observation(W,Z), reads_from(Z,R), morally_strong(Z,R).

% [Fence-SC Order]
{ fence_order(F,G); fence_order(G,F) } = 1 :-
    fence_sc(F), fence_sc(G), morally_strong(F,G), executed(F), executed(G), F < G.

% [Memory synchronization]
synchronizes_with(F,G) :- fence_order(F,G), not same_thread(F,G).
synchronizes_with(A,B) :- meets(A,B), leaves(B), not same_thread(A,B).
synchronizes_with(A,B) :- releases(A,W), observation(W,R), acquires(R,B), morally_strong(A,B),
                          not same_thread(A,B).

% [Causality Order] Base causality order.
step(X,Y) :- program_order(X,Y).
step(X,Y) :- synchronizes_with(X,Y).
base(X,Y) :- step(X,Y).
base(X,Z) :- base(X,Y), step(Y,Z).

% [Causality Order] Proxy-preserved base causality order.
preserved(X,Y) :- base(X,Y), overlap(X,Y), proxy(X,P), proxy(Y,P), same_instance(0,X,Y).
preserved(X,Y) :- generic_from(X,A), base(A,B), generic_until(B,Y), overlap(X,Y).
preserved(X,Y) :- aliased_from(X,F), base(F,B), generic_until(B,Y), same_location(X,Y).
aliased_from(X,F) :- generic_from(X,A), base(A,F), proxy_fence(F,alias).

% [Proxies] A proxy fence joins its proxy to the generic one, for the accesses of its own CTA.
generic_from(X,X) :- location(X,_), proxy(X,generic).
generic_from(X,F) :- proxy(X,P), proxy_fence(F,P), base(X,F), same_instance(0,X,F).
generic_until(Y,Y) :- location(Y,_), proxy(Y,generic).
generic_until(F,Y) :- proxy(Y,P), proxy_fence(F,P), base(F,Y), same_instance(0,F,Y).

% [Causality Order] It is not transitive.
causality(X,Y) :- preserved(X,Y).
causality(X,Y) :- observation(X,Z), preserved(Z,Y).

% [Conflict and Data-races] Aliases conflict too, since they behave as different proxies.
conflict(X,Y) :- same_location(X,Y), write(X), executed(Y), X != Y.
conflict(Y,X) :- conflict(X,Y).
race(X,Y) :- conflict(X,Y), not morally_strong(X,Y), not causality(X,Y), not causality(Y,X), X < Y.

% [Coherence Order] It relates no more than it must, so writes that race may stay unrelated.
{ chosen(V,W); chosen(W,V) } = 1 :- write(V), write(W), morally_strong(V,W), V < W.
coherence(V,W) :- chosen(V,W).
coherence(V,W) :- causality(V,W), write(V), write(W).
coherence(U,W) :- coherence(U,V), coherence(V,W).

% [Communication Order]
from_reads(R,W) :- reads_from(initial,R), same_location(R,W), write(W), R != W.
from_reads(R,W) :- reads_from(V,R), coherence(V,W), R != W.

% [Coherence] Each axiom forbids a cycle, and `broken` has the edges of those that there are.
broken(coherence,V,W,causality) :- causality(V,W), write(V), write(W), coherence(W,V).
broken(coherence,V,W,coherence) :- chosen(V,W), coherence(W,V).

% [Fence-SC]
broken(fence_sc,F,G,base) :- base(F,G), fence_order(G,F).
broken(fence_sc,G,F,fence_order) :- base(F,G), fence_order(G,F).

% [Atomicity] No morally strong write comes between an atomic's read and its write.
interrupts(W,A) :- from_reads(A,W), coherence(W,A), morally_strong(A,W).
broken(atomicity,A,W,from_reads) :- interrupts(W,A).
broken(atomicity,W,A,coherence) :- interrupts(W,A).

% [No Thin Air]
link(thin_air,R,W,dependency) :- depends(R,W).
link(thin_air,W,R,reads_from) :- reads_from(W,R), write(W).

% [Sequential Consistency Per Location]
link(per_location,X,Y,program_order) :- program_order(X,Y), overlap(X,Y), morally_strong(X,Y).
link(per_location,X,Y,reads_from) :- reads_from(X,Y), morally_strong(X,Y).
link(per_location,X,Y,coherence) :- coherence(X,Y), morally_strong(X,Y).
link(per_location,X,Y,from_reads) :- from_reads(X,Y), morally_strong(X,Y).

% [Causality]
broken(causality,R,W,causality) :- causality(R,W), reads_from(W,R).
broken(causality,W,R,reads_from) :- causality(R,W), reads_from(W,R).
broken(causality,W,R,causality) :- causality(W,R), from_reads(R,W).
broken(causality,R,W,from_reads) :- causality(W,R), from_reads(R,W).

% [Axioms]
reaches(Axiom,X,Y) :- link(Axiom,X,Y,_).
reaches(Axiom,X,Z) :- reaches(Axiom,X,Y), link(Axiom,Y,Z,_).
broken(Axiom,X,Y,Relation) :- link(Axiom,X,Y,Relation), reaches(Axiom,Y,X).
consistent :- not broken(_,_,_,_).
